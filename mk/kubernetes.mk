IMAGE ?= localhost/quorate:dev

CONTROLLER_GEN = go tool -modfile=tools/controller-gen/go.mod controller-gen object crd paths=./api/...

.PHONY: generate check-generated image

generate: ## Regenerate the CRD and the deep copies after a change in api/.
	$(CONTROLLER_GEN) output:crd:dir=internal/manifests

lint: check-generated
check-generated: ## Fail if `make generate` would change anything.
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && $(CONTROLLER_GEN) output:dir="$$out" && \
	diff -u internal/manifests/quorate.dev_etcds.yaml "$$out/quorate.dev_etcds.yaml" && \
	diff -u api/v1alpha1/zz_generated.deepcopy.go "$$out/zz_generated.deepcopy.go" || \
	{ echo 'The generated files are stale: run `make generate`.' >&2; exit 1; }

image: build ## Build bin/quorate-image.tar, an OCI archive of IMAGE.
	go run ./tools/mkimage -name $(IMAGE) -o bin/quorate-image.tar $$(go env GOARCH)=bin/quorate
