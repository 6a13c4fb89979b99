package rebuild

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"quorate.dev/quorate/test/support/harness"
)

func given(t *testing.T, text string) Given {
	t.Helper()
	g, err := ReadGiven(strings.NewReader(text))
	harness.Check(t, err)
	return g
}

func TestReadsAConfigurationAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	const clean = "kind: InitConfiguration\nlocalAPIEndpoint:\n  advertiseAddress: 10.0.0.9\nnodeRegistration:\n  name: cp1\n---\nkind: KubeletConfiguration\nmaxPods: 7\n"
	want := given(t, clean)
	if want.Name != "cp1" || want.Address != "10.0.0.9" || string(want.byKind[kubeletKind]) != "kind: KubeletConfiguration\nmaxPods: 7\n" {
		t.Fatalf("read %q", want)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	harness.Check(t, err)
	for _, text := range []string{
		crlf, powerShell, strings.ReplaceAll(clean, "\n", "\r"), "\ufeff---\n" + clean, strings.TrimSpace(clean), "# ours\n---\n" + clean + "---\n", clean + "---\nkind: JoinConfiguration\n",
	} {
		if got := given(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("read %q as %q", text, got)
		}
	}
	for text, cause := range map[string]string{
		"":                                "it has no InitConfiguration",
		"nodeRegistration: {name: a}":     `its kind is ""`,
		"kind: InitConfig":                `its kind is "InitConfig"`,
		clean + "---\n" + clean:           "document 3: it is a second InitConfiguration",
		clean + "kind: JoinConfiguration": `"kind" already set`,
		strings.Repeat("#\n", maxGiven):   "larger than 1 MiB",
	} {
		if _, err := ReadGiven(strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%.40q gave %v, want %q", text, err, cause)
		}
	}
}
