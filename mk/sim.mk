COUNT ?= 100000
FIRST ?= 1

.PHONY: sim

sim: ## Simulate COUNT schedules from the seed FIRST, or replay SEED.
	cd test/sim && go test -count=1 -timeout 0 -v -run '^TestSchedules$$' $(if $(SEED),-seed $(SEED),-first $(FIRST) -schedules $(COUNT))
