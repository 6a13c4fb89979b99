CONTROLLER_GEN = go tool -modfile=tools/controller-gen/go.mod controller-gen object crd paths=./api/...

.PHONY: generate check-generated image lab-deps test-lab bench-kubernetes

generate: ## Regenerate the CRD, the deep copies and the reference after a change in api/.
	$(CONTROLLER_GEN) output:crd:dir=internal/kube/manifests
	$(MAKE) --no-print-directory manual

lint: check-generated
check-generated: ## Fail if `make generate` would change anything.
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && $(CONTROLLER_GEN) output:dir="$$out" && \
	diff -u internal/kube/manifests/quorate.dev_etcds.yaml "$$out/quorate.dev_etcds.yaml" && \
	diff -u internal/kube/manifests/quorate.dev_etcdoperations.yaml "$$out/quorate.dev_etcdoperations.yaml" && \
	diff -u api/v1alpha1/zz_generated.deepcopy.go "$$out/zz_generated.deepcopy.go" || \
	{ echo 'The generated files are stale: run `make generate`.' >&2; exit 1; }

image: ## Build bin/quorate at VERSION, and bin/quorate-image.tar, an OCI archive of IMAGE.
	go build -o bin/quorate $(RELEASE_FLAGS) ./cmd/quorate
	go run ./tools/mkimage -name $(IMAGE) -o bin/quorate-image.tar $$(go env GOARCH)=bin/quorate

# The lab's tests fetch the rest themselves, into a directory that they remove.
test-cluster-deps: lab-deps
lab-deps:
	@command -v micromamba >/dev/null || { echo 'The Kubernetes lab needs micromamba on PATH.' >&2; exit 1; }
	apt-get -qq update
	command -v ip >/dev/null || apt-get -qq install -y iproute2

bin/test/oc/bin/oc:
	micromamba create -y -q -p $(CURDIR)/bin/test/oc -c conda-forge openshift-cli=4.20.2

test-lab: test-cluster-deps bin/test/oc/bin/oc ## Run the Kubernetes lab with its slow stages and tests too (root).
	go test -count=1 -timeout 4h -tags cluster -v -run '$(if $(filter Test%,$(RUN)),$(RUN),$(if $(RUN),TestKubeadm/$(RUN),TestKubeadm|TestLab))' ./test/lab -all

bench-kubernetes: lab-deps ## Measure quorate beside editing kubeadm's manifests (root).
	go test -count=1 -timeout 40m -tags cluster -run '^$$' -bench . -benchtime 1x ./test/lab
