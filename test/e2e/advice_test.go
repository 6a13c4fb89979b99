package e2e_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"math/big"
	"os"
	"strings"
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/harness"
)

func TestRevocationListThatVanishesIsReported(t *testing.T) {
	t.Parallel()
	_, key, err := ed25519.GenerateKey(nil)
	harness.Check(t, err)
	issuer := &x509.Certificate{KeyUsage: x509.KeyUsageCRLSign, SubjectKeyId: []byte{1}}
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1)}, issuer, key)
	harness.Check(t, err)
	c := harness.New(t)
	n, path := c.Add(1)[0], c.File("peers.crl", string(list))
	c.Init(n, "-f", c.Spec("etcd: {extraArgs: {peer-crl-file: "+path+"}}"))
	c.WaitVoters(n)

	harness.Check(t, os.Remove(path))
	n.WaitStatus("status names the file", func(s harness.Status) bool {
		return s.Is(v1alpha1.Degraded) && strings.Contains(s.Condition(v1alpha1.Degraded).Message, path)
	})
}

func TestNodeThatIsLeftOverIsToldToReset(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 2, "")
	refounded, leftOver := c.Node("n1"), c.Node("n2")
	refounded.Must("reset", "--yes")
	refounded.Must("init")
	waitNext(leftOver, "another cluster's agent answers in place of n1", "quorate reset")
	mentions(t, leftOver.Must("recover", "--dry-run"), "n1, which will not rejoin")
	leftOver.Must("reset", "--yes")
	leftOver.Must("join", refounded.Must("token"))
	c.WaitVoters(refounded, leftOver)
}
