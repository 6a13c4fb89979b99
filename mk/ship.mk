# Debian's Prometheus, unpacked rather than installed, so that no service starts.
bin/test/prometheus/usr/bin/promtool:
	mkdir -p bin/test/prometheus
	cd bin/test/prometheus && { apt-get download prometheus || { apt-get update && apt-get download prometheus; }; } && \
		dpkg-deb -x prometheus_*.deb . && rm prometheus_*.deb

HELM_VERSION := 4.2.0

bin/test/helm/bin/helm:
	micromamba create -y -q -p $(CURDIR)/bin/test/helm -c conda-forge kubernetes-helm=$(HELM_VERSION)

.PHONY: ship-deps
test-cluster-deps: ship-deps
ship-deps: bin/test/prometheus/usr/bin/promtool bin/test/helm/bin/helm
	command -v systemd-analyze >/dev/null || apt-get -qq install -y --no-install-recommends systemd
