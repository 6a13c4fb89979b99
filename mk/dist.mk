VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' 2>/dev/null)),0.0.0-dev)
ARCHES ?= amd64 arm64
DESKTOPS ?= linux darwin windows
DIST := dist
# Where the files of dist/ will be served, for krew.
DIST_URL ?= https://downloads.example/quorate/v$(VERSION)
# A new release needs a new tag, or a kubelet keeps the image that it has.
IMAGE ?= localhost/quorate:$(if $(filter %-dev,$(VERSION)),dev,$(VERSION))
RELEASE_FLAGS = -ldflags '-s -w -X quorate.dev/quorate/internal/sys/version.release=$(VERSION)'

NFPM = go tool -modfile=tools/nfpm/go.mod nfpm package --config deploy/package/nfpm.yaml --target $(DIST)/
DIST_BINARY = $(DIST)/quorate-$(VERSION)-linux-

.PHONY: dist chart plugin manual

dist: build ## Build binaries, .deb and .rpm packages, the image, the chart, the kubectl plugin and checksums, in dist/.
	rm -rf bin/stage $(DIST)/quorate* && mkdir -p bin/stage $(DIST)
	for shell in bash zsh fish; do bin/quorate completion $$shell > bin/stage/quorate.$$shell || exit; done
	go run ./tools/manual -man bin/stage/man && gzip -9n bin/stage/man/*.1
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch go build -o $(DIST_BINARY)$$arch $(RELEASE_FLAGS) ./cmd/quorate && \
		cp $(DIST_BINARY)$$arch bin/stage/quorate && \
		ARCH=$$arch VERSION=$(VERSION) $(NFPM) --packager deb && \
		ARCH=$$arch VERSION=$(VERSION) $(NFPM) --packager rpm || exit; \
	done
	go run ./tools/mkimage -name $(IMAGE) -o $(DIST)/quorate-$(VERSION)-image.tar $(foreach arch,$(ARCHES),$(arch)=$(DIST_BINARY)$(arch))
	$(MAKE) --no-print-directory chart plugin
	cd $(DIST) && sha256sum quorate* kubectl-quorate* > SHA256SUMS

chart: ## Build the Helm chart, as dist/quorate-VERSION.tgz, with IMAGE as its default.
	rm -rf bin/chart && mkdir -p $(DIST)
	go run ./tools/mkchart -version $(VERSION) -image $(IMAGE) -alerts deploy/monitoring/alerts.yaml -o bin/chart/quorate
	tar -C bin/chart --sort=name --owner=0 --group=0 -czf $(DIST)/quorate-$(VERSION).tgz quorate

plugin: ## Build kubectl quorate for each desktop, and its krew manifest, dist/quorate.yaml.
	rm -rf $(DIST)/kubectl-quorate* && mkdir -p $(DIST)
	sed 's|@VERSION@|$(VERSION)|' deploy/krew/quorate.yaml > $(DIST)/quorate.yaml
	for os in $(DESKTOPS); do for arch in $(ARCHES); do \
		bin=kubectl-quorate$$(GOOS=$$os go env GOEXE) archive=kubectl-quorate-$(VERSION)-$$os-$$arch.tar.gz && \
		rm -rf bin/plugin && GOOS=$$os GOARCH=$$arch go build -o bin/plugin/$$bin $(RELEASE_FLAGS) ./cmd/kubectl-quorate && \
		cp LICENSE deploy/krew/kubectl_complete-quorate bin/plugin && \
		tar -C bin/plugin --owner=0 --group=0 -czf $(DIST)/$$archive LICENSE $$bin kubectl_complete-quorate && \
		sed -e "s|@OS@|$$os|; s|@ARCH@|$$arch|; s|@BIN@|$$bin|; s|@URI@|$(DIST_URL)/$$archive|" \
			-e "s|@SHA256@|$$(sha256sum < $(DIST)/$$archive | cut -c -64)|" deploy/krew/platform.yaml >> $(DIST)/quorate.yaml || exit; \
	done; done

manual: ## Regenerate docs/reference after a change to a command; generate does too.
	go run ./tools/manual -markdown docs/reference
