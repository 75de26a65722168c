$(eval $(call program,$(LIBEXEC)/sandpool-poolmgr,poolmgr/*.c poolmgr/fleet/*.c poolmgr/metrics/*.c,\
	libevent libevent_openssl hiredis openssl jansson $(MSGPACK)))
