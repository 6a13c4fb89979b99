package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"

	"quorate.dev/quorate/test/support/harness"
)

func TestReadsAnIdentityAsWindowsSavesIt(t *testing.T) {
	t.Parallel()
	key := must(age.GenerateX25519Identity())(t).String()
	text := "# created: today\r\n" + key + " \r\n"
	powerShell := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))(t)
	for _, saved := range []string{text, "\ufeff" + text, powerShell} {
		path := filepath.Join(t.TempDir(), "key.txt")
		harness.Check(t, os.WriteFile(path, []byte(saved), 0o600))
		if got, err := ReadIdentities(path); err != nil || fmt.Sprint(got) != "["+key+"]" {
			t.Errorf("%.12q gave %d other identities, %v", saved, len(got), err)
		}
	}
}
