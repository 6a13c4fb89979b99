//go:build cluster

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
)

func (l lab) operate(name, spec string) (string, error) {
	return l.apply("{apiVersion: quorate.dev/v1alpha1, kind: EtcdOperation, metadata: {name: " + name + "}, spec: " + spec + "}")
}

// ends waits for an operation to end, and ends the test unless it has the condition.
func (l lab) ends(name, condition string) v1alpha1.EtcdOperation {
	l.Helper()
	var op v1alpha1.EtcdOperation
	l.await("the operation "+name+" ends", func() error {
		out, err := l.kubectl("get", "etcdoperation", name, "-o", "json", "--request-timeout=10s")
		if err != nil {
			return err
		}
		if harness.Check(l, json.Unmarshal([]byte(out), &op)); op.Status.CompletionTime == nil {
			return errors.New(op.Status.Message)
		}
		return nil
	})
	l.same("the end of "+name+" ("+op.Status.Message+")", condition, string(op.Status.Phase))
	l.must(l.kubectl("wait", "etcdoperation/"+name, "--for=condition="+condition))
	return op
}

func (l lab) completes(name, spec string) v1alpha1.EtcdOperation {
	l.Helper()
	l.must(l.operate(name, spec))
	return l.ends(name, v1alpha1.OperationComplete)
}

func operationsRun(l lab) {
	const serverCert = "/etc/kubernetes/pki/etcd/server.crt"
	l.ready()
	_, err := l.operate("odd", "{type: Backup, member: n1}")
	l.contains(fmt.Sprint(err), "only a Restart takes a member")
	l.whileWriting(l.nodes(), func() {
		taken := l.completes("backup", "{type: Backup}").Status.Backup
		l.contains(l.must(l.quorate(n2, "backup", "list")), taken.Location)
		verified := l.completes("verify", "{type: VerifyBackup}").Status.Backup
		if verified.Location != taken.Location || verified.Keys == 0 {
			l.Errorf("%+v was taken, and %+v verified", taken, verified)
		}
		_, err = l.operate("backup", "{type: Restart}")
		l.contains(fmt.Sprint(err), "cannot be edited")

		before := l.running("etcd")
		l.completes("one", "{type: Restart, member: n2}")
		for n, p := range l.running("etcd") {
			l.same("whether "+string(n)+" restarted", n == n2, p.PID != before[n].PID)
		}
		l.must(l.operate("nobody", "{type: Restart, member: n9}"))
		l.contains(l.ends("nobody", v1alpha1.OperationFailed).Status.Message, "n9")

		// It is seen through although every operator dies meanwhile.
		before = l.running("etcd")
		l.must(l.operate("all", "{type: Restart}"))
		l.must(l.kubectl("wait", "etcdoperation/all", "--for=jsonpath={.status.node}"))
		for n, p := range l.running("quorate", "operator") {
			l.signal(n, p, "KILL")
		}
		l.ends("all", v1alpha1.OperationComplete)
		l.restarted("etcd", before)

		l.contains(l.completes("defrag", "{type: Defragment}").Status.Message, "defragmented")
		old := l.read(n3, serverCert)
		l.completes("rotate", "{type: RotateCertificates}")
		if l.read(n3, serverCert) == old {
			l.Error("no certificate was issued")
		}

		l.completes("brief", "{type: Backup, ttlSecondsAfterFinished: 15}")
		l.must(l.kubectl("wait", "etcdoperation/brief", "--for=delete", "--timeout=1m"))
		l.must(l.kubectl("get", "etcdoperation", "backup"))
	})
}

// restoredOperationsDoNotRun restores a backup that holds an operation that no
// operator had seen, and one that was under way.
func restoredOperationsDoNotRun(l lab) {
	epoch := l.ready().Status.Epoch
	// A cordon keeps the restart under way until the backup is taken.
	l.must(l.kubectl("cordon", string(n3)))
	l.must(l.operate("begun", "{type: Restart}"))
	l.must(l.kubectl("wait", "etcdoperation/begun", "--for=jsonpath={.status.phase}=Running"))
	operators := l.running("quorate", "operator")
	for n, p := range operators {
		l.signal(n, p, "STOP")
	}
	l.must(l.operate("unseen", "{type: Restart, member: n1}"))
	backup := l.must(l.quorate(n1, "backup", "create"))
	for n, p := range operators {
		l.signal(n, p, "CONT")
	}
	l.must(l.kubectl("uncordon", string(n3)))
	l.ends("begun", v1alpha1.OperationComplete)
	l.ends("unseen", v1alpha1.OperationComplete)
	count := func() (restarts int) {
		for _, n := range l.nodes() {
			restarts += strings.Count(l.must(l.quorate(n, "operations")), "the EtcdOperation")
		}
		return restarts
	}
	before := count()

	l.must(l.quorate(n2, "restore", backup, "--yes"))
	l.awaitEpoch(epoch + 1)
	l.apiServersReady()
	l.contains(l.ends("unseen", v1alpha1.OperationFailed).Status.Message, "is not run again")
	// Its node remembers how it ended.
	l.ends("begun", v1alpha1.OperationComplete)
	l.same("the number of operations that the agents were given", before, count())

	// The restore has brought the cordon back.
	l.must(l.kubectl("uncordon", string(n3)))
	l.ready()
	l.whileWriting(l.nodes(), func() { l.completes("after", "{type: Backup}") })
}
