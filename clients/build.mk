CLIENT_SOURCES := $(foreach folder,cli common http mcp,clients/$(folder)/*.c)
$(eval $(call program,$(BIN)/sandpool,$(CLIENT_SOURCES),libevent jansson openssl inih $(MSGPACK)))

all: $(LIBEXEC)/image_survey.py
$(LIBEXEC)/image_survey.py: clients/cli/image_survey.py
	install -D -m 644 $< $@

-include $(wildcard clients/*/build.mk)
