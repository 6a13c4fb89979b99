package etcdlog

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// The keeper's tests get the commonest of these from a real etcd.
func TestExplain(t *testing.T) {
	const noise = `{"level":"warn","msg":"prober detected unhealthy status","error":"connection refused"}` + "\n"
	fatal := func(cause string) string { return `{"level":"fatal","msg":"discovery failed","error":"` + cause + `"}` }
	const crash = "panic: runtime error: index out of range [7] with length 3"
	const badPage = "assertion failed: page 4: has unexpected type/flags: 6d"
	const noCopy = `{"level":"warn","caller":"wal/repair.go:82","msg":"failed to copy","error":"no space left on device"}`
	const noRepair = `{"level":"fatal","msg":"failed to repair WAL","error":"unexpected EOF"}`
	for output, want := range map[string]Death{
		"": {},
		"flag provided but not defined: -x\nUsage:":                                {"flag provided but not defined: -x", Environment},
		fatal("walpb: crc mismatch"):                                               {"walpb: crc mismatch", Data},
		fatal("cannot create WAL: no space left on device"):                        {"cannot create WAL: no space left on device", Disk},
		fatal("cannot read WAL: input/output error"):                               {"cannot read WAL: input/output error", Environment},
		fatal("--snapshot-count must be positive"):                                 {"--snapshot-count must be positive", Environment},
		`invalid value "x" for flag -snapshot-count: parse error`:                  {`invalid value "x" for flag -snapshot-count: parse error`, Environment},
		"panic: " + badPage:                                                        {"panic: " + badPage, Data},
		"panic: unexpected bucket header flag: 7":                                  {"panic: unexpected bucket header flag: 7", Data},
		"fatal error: newosproc\n\ngoroutine 7 [running]:\ngo.etcd.io/bbolt.x()\n": {"fatal error: newosproc", Environment},
		noRepair:                 {"failed to repair WAL: unexpected EOF", Data},
		noCopy + "\n" + noRepair: {"failed to repair WAL: no space left on device", Disk},
		fatal("open /var/lib/wal/a.crt: no such file or directory"):                               {"open /var/lib/wal/a.crt: no such file or directory", Environment},
		fatal(`version \"3.7.0\" is not supported`):                                               {`version "3.7.0" is not supported`, Environment},
		fatal(`two\nlines \u001b[31m`):                                                            {"two lines [31m", Environment},
		`{"level":"panic","msg":"tocommit(9) is out of range [lastIndex(4)]"}` + "\npanic: again": {"tocommit(9) is out of range [lastIndex(4)]", Overrun},
		`{"level":"panic","msg":"failed to open database","error":"invalid database"}`:            {"failed to open database: invalid database", Data},
		`{"level":"warn","msg":"server error","error":"permanently removed"}` + "\n" + noise:      {"permanently removed", Removal},
		"panic: oops\n\ngoroutine 7 [running]:\ngo.etcd.io/bbolt.(*Cursor).search()\n":            {"panic: oops", Data},
		crash + "\n\ngoroutine 7 [running]:\nmain.f()\n\ngoroutine 8:\ngo.etcd.io/bbolt.x()\n":    {crash, Environment},
	} {
		if got := Explain([]byte(noise + output)); got != want {
			t.Errorf("%s\ngot %+v, want %+v", output, got, want)
		}
	}
}

func FuzzExplain(f *testing.F) {
	f.Add([]byte("panic: " + strings.Repeat("é", 2*maxCause)))
	f.Add([]byte(`{"level":"fatal","msg":"a\r\nb"}`))
	f.Fuzz(func(t *testing.T, output []byte) {
		if cause := Explain(output).Cause; utf8.RuneCountInString(cause) > maxCause+1 || strings.ContainsAny(cause, "\r\n\x1b") {
			t.Errorf("%q is not one short line", cause)
		}
	})
}
