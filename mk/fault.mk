DURATION ?= 45m

.PHONY: soak fault-deps

# The tests build quorate in a namespace with no network, so its modules must be there first.
test-cluster-deps: fault-deps
fault-deps: build
	command -v nft >/dev/null && command -v ip >/dev/null || \
		{ apt-get -qq update && apt-get -qq install -y --no-install-recommends nftables iproute2; }

soak: fault-deps ## Strike a real cluster with faults for DURATION, from SEED (root).
	cd test/fault && go test -count=1 -timeout 0 -tags cluster -v -run '^TestFaults$$' -seed $(or $(SEED),1) -duration $(DURATION) -faults '$(FAULTS)'
