# The zygote, and the files that every sandbox sees.
ZYGOTE_SOURCES := zygote/*.c zygote/privileged/*.c zygote/builder/*.c zygote/process/enter.c \
	zygote/gvisor/*.c zygote/disk/*.c zygote/overlay/*.c zygote/vm/*.c zygote/wasm/*.c
$(eval $(call program,$(LIBEXEC)/sandpool-zygote,$(ZYGOTE_SOURCES),libcap libseccomp jansson zlib))
test_checkpoint_SOURCES := zygote/gvisor/checkpoint.c
test_checkpoint_PACKAGES := zlib

INIT_SOURCES := zygote/init/*.c zygote/agent/*.c zygote/sandbox_cgroup.c zygote/confine.c \
	zygote/cgroup_view.c zygote/report.c zygote/serve.c zygote/sandbox_scratch.c zygote/guest.c \
	$(filter-out %/enter.c,$(wildcard zygote/process/*.c))
VM := $(LIBEXEC)/vm
VM_INIT_SOURCES := zygote/vm/guest/*.c zygote/vm/link.c zygote/init/stage.c zygote/init/image_env.c \
	zygote/agent/*.c zygote/confine.c zygote/cgroup_view.c zygote/guest.c zygote/process/mounts.c
FILES_SOURCES := zygote/files/*.c zygote/agent/room.c zygote/agent/safe_path.c
NATIVE_SOURCES := zygote/runtimes/python/*.c zygote/image/*.c zygote/cgroup_view.c \
	zygote/agent/cores.c zygote/agent/rlimits.c \
	zygote/agent/job_mark.c zygote/agent/proc_stat.c zygote/confine.c
NATIVE := $(GUEST)/python/_sandpool/native.abi3.so
# A pool's root may not have the library.
STATIC_LIBCAP := -l:libcap.a
# A static PIE that has a run path crashes as it starts. There are many ways to spell one, so the
# user's own options for the linker are left out.
TO_LINKER := -Wl,
without_linker_options = $(filter-out $(TO_LINKER)%,$(subst -Xlinker ,$(TO_LINKER),$(strip $(1))))
STATIC_LINK = env -u LD_RUN_PATH $(call without_linker_options,$(CC) $(CFLAGS) $(LDFLAGS)) \
	$(LINK_FLAGS) -static-pie

# Static, so that they run in any root and a fork of them has few pages to copy.
$(GUEST)/bin/sandpool-init: $(call plain_objects,$(INIT_SOURCES)) $(PLAIN_COMMON)
$(GUEST)/bin/sandpool-call: $(call plain_objects,zygote/agent/call/*.c) $(PLAIN_COMMON)
$(GUEST)/bin/sandpool-files: $(call plain_objects,$(FILES_SOURCES)) $(PLAIN_COMMON)
$(VM)/init: $(call plain_objects,$(VM_INIT_SOURCES)) $(PLAIN_COMMON)
$(GUEST)/bin/sandpool-init $(GUEST)/bin/sandpool-call $(GUEST)/bin/sandpool-files $(VM)/init:
	@mkdir -p $(@D)
	$(STATIC_LINK) -Wl,--strip-debug -o $@ $^ $(STATIC_LIBCAP) -l:libarchive.a

$(NATIVE): $(call plain_objects,$(NATIVE_SOURCES)) $(PLAIN_COMMON)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,--strip-debug,--exclude-libs,ALL -o $@ $^ $(STATIC_LIBCAP)

# It has no libc, and lies at IMAGE_ZONE_START. The user's own flags could undo either.
RESTORER := $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),$(GUEST)/bin/sandpool-restore)
RESTORER_SOURCES := $(wildcard zygote/image/restorer/*.c) \
	$(addprefix zygote/image/,check.c identity.c maps.c vdso.c)
$(GUEST)/bin/sandpool-restore: $(RESTORER_SOURCES) $(wildcard zygote/image/*.h zygote/image/*/*.h) \
		zygote/layout.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -I. $(WARNINGS) -O2 -fPIE -fvisibility=hidden \
		-fno-stack-protector -ffunction-sections -nostdlib -static \
		-Wl,--gc-sections,--no-relax,-Ttext-segment=0x3a5000000000 -o $@ $(RESTORER_SOURCES)

SHIM := $(GUEST)/lib/shim-before-libasan.so
$(SHIM): $(call plain_objects,zygote/gvisor/shim/*.c)
	@mkdir -p $(@D)
	$(LINK) -shared -nostdlib -Wl,--strip-debug -o $@ $^

$(VM)/holes.so: $(call plain_objects,zygote/vm/shim/*.c)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,--strip-debug -o $@ $^

$(VM)/make-kernel: zygote/vm/make-kernel.sh
	install -D -m 755 $< $@

all: $(VM)/init $(VM)/holes.so $(VM)/make-kernel

PYTHON_TOP := runner.py sandpool_host.py
PYTHON_PACKAGE := $(filter-out $(PYTHON_TOP),$(notdir $(wildcard zygote/runtimes/python/*.py)))
GUEST_SCRIPTS := $(patsubst zygote/runtimes/%,$(GUEST)/%,$(wildcard zygote/runtimes/node/*.js \
	$(PYTHON_TOP:%=zygote/runtimes/python/%)))
SHELL_SCRIPTS := $(patsubst zygote/runtimes/%,$(GUEST)/%,$(wildcard zygote/runtimes/shell/*.sh))

$(GUEST_SCRIPTS): $(GUEST)/%: zygote/runtimes/%
	install -D -m 644 $< $@

$(GUEST)/bin/sandpool-context: zygote/runtimes/sandpool-context
	install -D -m 755 $< $@

# The numbers that the runtimes share with the C code.
CONSTANTS := zygote/constants.awk protocol/channel.h protocol/control.h zygote/layout.h \
	zygote/agent/spawn.h zygote/process/fork_request.h zygote/image/format.h zygote/image/link.h
generate = mkdir -p $(@D) && awk -v language=$(1) -f $^ >$@ && chmod 644 $@
# The root is read-only, so what is not compiled here is compiled at every start of an interpreter.
COMPILE_PYTHON = /usr/bin/python3 -I -m compileall -q -f --invalidation-mode checked-hash \
	-d /run/sandpool/python/_sandpool $@

$(SHELL_SCRIPTS): $(GUEST)/%: $(CONSTANTS) zygote/runtimes/%
	$(call generate,shell)

$(GUEST)/node/constants.js: $(CONSTANTS)
	$(call generate,node)

$(GUEST)/python/_sandpool/constants.py: $(CONSTANTS)
	$(call generate,python)
	$(COMPILE_PYTHON)

# By this a restored worker knows whether its runner is still the one that is installed.
$(GUEST)/python/_sandpool/stamp.py: $(NATIVE) \
		$(addprefix $(GUEST)/python/_sandpool/,$(PYTHON_PACKAGE) constants.py)
	echo "STAMP = '$$(cat $^ | sha256sum | cut -c-32)'" >$@ && chmod 644 $@
	$(COMPILE_PYTHON)

$(GUEST)/python/_sandpool/%.py: zygote/runtimes/python/%.py
	install -D -m 644 $< $@
	$(COMPILE_PYTHON)

all: $(addprefix $(GUEST)/bin/sandpool-,init call files context) $(NATIVE) $(SHIM) $(GUEST_SCRIPTS) \
	$(SHELL_SCRIPTS) $(GUEST)/node/constants.js $(RESTORER) $(GUEST)/python/_sandpool/stamp.py

test_tar_PACKAGES := libarchive
fuzz_tar_PACKAGES := libarchive
test_scratch_archive_SOURCES := zygote/files/scratch_pack.c zygote/files/scratch_walk.c
test_scratch_archive_PACKAGES := libarchive
fuzz_scratch_archive_PACKAGES := libarchive
test_agent_SOURCES := $(addprefix zygote/agent/,pattern.c safe_path.c command.c)
test_process_output_SOURCES := $(addprefix zygote/agent/,process_output.c process_ring.c)
test_image_dump_SOURCES := $(addprefix zygote/image/,anonymous.c check.c dump.c identity.c maps.c survey.c)
fuzz_memory_image_SOURCES := zygote/image/check.c
test_vm_link_SOURCES := zygote/vm/link.c zygote/vm/guest/order.c
VM_RELAY_SOURCES := $(addprefix zygote/vm/,relay.c link.c file_server.c nodes.c)
test_vm_files_SOURCES := $(VM_RELAY_SOURCES)
fuzz_vm_relay_SOURCES := $(VM_RELAY_SOURCES)

include zygote/wasm/build.mk
