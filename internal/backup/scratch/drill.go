package scratch

import (
	"context"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"quorate.dev/quorate/internal/backup/dbfile"
)

// pageBytes is what a drill aims to read at a time.
const pageBytes = 4 << 20

// Drill restores a database, which it uses up, and starts etcd on it. It checks
// that etcd takes a write and serves exactly the keys that the file held, and
// returns how many those are. The database lies in a private directory.
func Drill(ctx context.Context, etcd Etcd, db string) (keys int64, err error) {
	want, err := dbfile.DigestOf(db)
	if err != nil {
		return 0, err
	}
	work := filepath.Dir(db)
	founded, err := dbfile.Found(db, filepath.Join(work, dataDir), dbfile.Founder{Name: name, PeerURL: peerURL, NoAuth: true})
	if err != nil {
		return 0, err
	}
	p, err := start(ctx, etcd, work, "--heartbeat-interval=20", "--election-timeout=200")
	if err != nil {
		return 0, err
	}
	defer p.stop()
	conn, err := grpc.NewClient("passthrough:///"+name,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return p.dial(ctx, clientSocket) }),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, MaxDelay: 20 * time.Millisecond}, MinConnectTimeout: time.Minute}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	kv := pb.NewKVClient(conn)
	if err := p.await(ctx, func(ctx context.Context) bool {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte("/quorate/drill")})
		return err == nil
	}); err != nil {
		return 0, err
	}
	got, err := digestAt(ctx, kv, founded.Revision)
	if err != nil {
		return 0, fmt.Errorf("cannot read from the scratch etcd: %w", err)
	}
	if got != want {
		return 0, fmt.Errorf("the scratch etcd serves %d keys that differ from the backup's %d", got.Keys, want.Keys)
	}
	return got.Keys, nil
}

// digestAt reads at a fixed revision, where leases that expire meanwhile change nothing.
func digestAt(ctx context.Context, kv pb.KVClient, revision int64) (dbfile.Digest, error) {
	var d dbfile.Digest
	request := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Revision: revision, Limit: 16}
	for {
		page, err := kv.Range(ctx, request)
		if err != nil {
			return d, err
		}
		size := int64(1)
		for _, item := range page.GetKvs() {
			d.Add(item)
			size += int64(len(item.Key) + len(item.Value))
			request.Key = slices.Concat(item.Key, []byte{0})
		}
		if !page.GetMore() {
			return d, nil
		}
		request.Limit = max(1, min(request.Limit*pageBytes/size, 2*request.Limit, 5000))
	}
}
