# `make bench` takes about 25 minutes and wants the machine to itself. PARTS="latency load" picks.
.PHONY: bench
bench:
	@ops/install-packages.sh build demo test bench
	@$(MAKE) --no-print-directory -s all $(TEST_CLIENTS)
	/usr/bin/python3 bench/run.py $(BUILD) $(PARTS)
