# Debian's Prometheus, unpacked rather than installed, so that no service starts.
bin/test/prometheus/usr/bin/promtool:
	mkdir -p bin/test/prometheus
	cd bin/test/prometheus && { apt-get download prometheus || { apt-get update && apt-get download prometheus; }; } && \
		dpkg-deb -x prometheus_*.deb . && rm prometheus_*.deb

test-cluster-deps: bin/test/prometheus/usr/bin/promtool
