.PHONY: systemd-deps

test-cluster-deps: systemd-deps

# test/systemd boots its own systemd, in namespaces.
systemd-deps:
	test -x /lib/systemd/systemd || { apt-get -qq update && apt-get -qq install -y --no-install-recommends systemd; }
