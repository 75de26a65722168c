$(eval $(call program,$(LIBEXEC)/sandpool-poolmgr,poolmgr/*.c poolmgr/*/*.c,\
	libevent libevent_openssl hiredis openssl jansson libseccomp $(MSGPACK)))

FLEET_RECORDS := poolmgr/fleet/capacity.c poolmgr/fleet/keys.c poolmgr/pool/identity.c
test_fleet_SOURCES := $(FLEET_RECORDS) $(addprefix poolmgr/,fleet/placement.c fleet/peer_table.c)
test_fleet_PACKAGES := libcrypto
fuzz_capacity_SOURCES := $(FLEET_RECORDS)
fuzz_capacity_PACKAGES := libcrypto
test_change_log_SOURCES := poolmgr/fleet/change_log.c
fuzz_export_file_SOURCES := poolmgr/snapshot/export_file.c poolmgr/snapshot/manifest.c
fuzz_export_file_PACKAGES := libcrypto
test_exposition_SOURCES := poolmgr/metrics/exposition.c

test_refill_policy_SOURCES := poolmgr/pool/refill_policy.c
test_busy_poll_SOURCES := poolmgr/loop/busy_poll.c
test_queue_SOURCES := poolmgr/sched/queue.c
test_backlog_SOURCES := poolmgr/loop/backlog.c poolmgr/loop/discards.c
test_discards_SOURCES := poolmgr/loop/discards.c
test_wire_PACKAGES := jansson
test_request_PACKAGES := jansson
test_grant_SOURCES := poolmgr/job/grant.c
test_grant_PACKAGES := jansson
test_jsonl_SOURCES := poolmgr/audit/jsonl.c
test_jsonl_PACKAGES := jansson libcrypto
test_result_SOURCES := poolmgr/job/result.c poolmgr/job/bundle.c poolmgr/job/outputs.c poolmgr/job/capture.c
fuzz_request_SOURCES := poolmgr/job/grant.c
fuzz_request_PACKAGES := jansson
fuzz_frames_SOURCES := $(test_result_SOURCES)
fuzz_jsonl_SOURCES := $(test_jsonl_SOURCES)
fuzz_jsonl_PACKAGES := $(test_jsonl_PACKAGES)

# These drive every layer up to the methods.
$(foreach name,conns admission jobs leases pools workspace stock store_waits random_order, \
	$(eval test_$(name)_SOURCES := tests/unit/rig/*.c \
		$(foreach layer,loop audit rpc pool snapshot network sched job workspace methods,poolmgr/$(layer)/*.c)) \
	$(eval test_$(name)_PACKAGES := libevent jansson libcrypto))
