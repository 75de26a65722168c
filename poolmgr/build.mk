$(eval $(call program,$(LIBEXEC)/sandpool-poolmgr,poolmgr/*.c poolmgr/fleet/*.c poolmgr/metrics/*.c,\
	libevent libevent_openssl hiredis openssl jansson $(MSGPACK)))

FLEET_RECORDS := poolmgr/fleet/capacity.c poolmgr/fleet/keys.c
test_fleet_SOURCES := $(FLEET_RECORDS) $(addprefix poolmgr/fleet/,choice.c view.c)
test_fleet_PACKAGES := libcrypto
fuzz_capacity_SOURCES := $(FLEET_RECORDS)
fuzz_capacity_PACKAGES := libcrypto
test_exposition_SOURCES := poolmgr/metrics/exposition.c

test_stock_SOURCES := poolmgr/stock.c
test_vigil_SOURCES := poolmgr/vigil.c
test_queue_SOURCES := poolmgr/queue.c
test_wire_PACKAGES := jansson
test_request_PACKAGES := jansson
test_grant_SOURCES := poolmgr/grant.c
test_grant_PACKAGES := jansson
test_jsonl_SOURCES := poolmgr/jsonl.c
test_jsonl_PACKAGES := jansson libcrypto
test_result_SOURCES := poolmgr/result.c poolmgr/capture.c
fuzz_request_SOURCES := poolmgr/grant.c
fuzz_request_PACKAGES := jansson
fuzz_frames_SOURCES := $(test_result_SOURCES)
fuzz_jsonl_SOURCES := $(test_jsonl_SOURCES)
fuzz_jsonl_PACKAGES := $(test_jsonl_PACKAGES)
