$(eval $(call program,$(LIBEXEC)/sandpool-poolmgr,poolmgr/*.c poolmgr/fleet/*.c poolmgr/metrics/*.c,\
	libevent libevent_openssl hiredis openssl jansson $(MSGPACK)))

FLEET_RECORDS := poolmgr/fleet/capacity.c poolmgr/fleet/keys.c
test_fleet_SOURCES := $(FLEET_RECORDS) $(addprefix poolmgr/fleet/,choice.c view.c)
test_fleet_PACKAGES := libcrypto
fuzz_capacity_SOURCES := $(FLEET_RECORDS)
fuzz_capacity_PACKAGES := libcrypto
test_exposition_SOURCES := poolmgr/metrics/exposition.c
