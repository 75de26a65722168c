# `make` only builds. Each folder's build.mk names its programs and its other targets.
VERSION := 0.1.0
BUILD ?= build
BIN := $(BUILD)/bin
LIBEXEC := $(BUILD)/libexec/sandpool
# What every sandbox sees as /run/sandpool.
GUEST := $(LIBEXEC)/guest

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes $(if $(CI),-Werror)
MSGPACK := $(shell pkg-config --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
# A library that pkg-config does not know is named as -lNAME.
libs = $(shell pkg-config --libs $(filter-out -l%,$(1))) $(filter -l%,$(1))
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DSANDPOOL_VERSION='"$(VERSION)"' -I. \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(MSGPACK) python3 2>/dev/null))
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fPIC
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) $(HARDENING) -ffunction-sections -fdata-sections \
	-fvisibility=hidden $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK_FLAGS := -Wl,-z,relro,-z,now,--as-needed,--gc-sections
LINK = $(CC) $(CFLAGS) $(LINK_FLAGS) $(LDFLAGS)

# SANITIZE=1 builds what runs on the host under ASan and UBSan. Code that runs in a pool's
# namespaces is built plain: it is static, or loaded by the user's interpreter.
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer -U_FORTIFY_SOURCE)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
plain_objects = $(patsubst %.c,$(BUILD)/$(if $(SANITIZE),plain,obj)/%.o,$(wildcard $(1)))

COMMON_SOURCES := base/*.c protocol/*.c settings/*.c
COMMON := $(BUILD)/libcommon.a
PLAIN_COMMON := $(BUILD)/libplain.a

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all clean

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZERS) -c -o $@ $<

$(BUILD)/plain/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(COMMON): $(call objects,$(COMMON_SOURCES))
$(PLAIN_COMMON): $(call plain_objects,$(COMMON_SOURCES))
$(COMMON) $(PLAIN_COMMON):
	$(RM) $@
	$(AR) rcs $@ $^

# $(eval $(call program,OUTPUT,SOURCES,PACKAGES)) adds a host program to `all`.
define program
all: $(1)
$(1): $(call objects,$(2)) $(COMMON)
	@mkdir -p $$(@D)
	$$(LINK) $$(SANITIZERS) -pie -o $$@ $$^ $$(if $(3),$$(call libs,$(3)))
endef

# Helpers and sandboxes run these under other uids, whatever the umask was.
all: $(COMMON)
	@find $(LIBEXEC) ! -perm -044 -exec chmod go+rX {} +

include $(sort $(wildcard */build.mk))
-include $(shell find $(BUILD)/obj $(BUILD)/plain -name '*.d' 2>/dev/null)

clean:
	$(RM) -r $(BUILD)
