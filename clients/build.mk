CLIENT_SOURCES := $(foreach folder,cli common http mcp,clients/$(folder)/*.c)
$(eval $(call program,$(BIN)/sandpool,$(CLIENT_SOURCES),libevent jansson openssl inih $(MSGPACK)))

-include $(wildcard clients/*/build.mk)
