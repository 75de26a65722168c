# The demo, installation and the Debian package.
PREFIX ?= /usr/local
DEB = $(BUILD)/sandpool_$(VERSION)_$(shell dpkg --print-architecture).deb
INSTALLED = $(DESTDIR)$(PREFIX)
WITH_PREFIX = sed 's|@PREFIX@|$(PREFIX)|g'

.PHONY: demo install uninstall deb test-package

demo:
	@ops/install-packages.sh build demo
	@echo "Building..."
	@$(MAKE) --no-print-directory -s -j$$(nproc)
	@ops/demo.sh $(BIN)/sandpool

# `install` makes new files, so a running daemon keeps the old ones. Sandboxes read guest/ under
# other uids, so the modes are set whatever the umask.
install: all
	install -D -m 755 $(BIN)/sandpool "$(INSTALLED)/bin/sandpool"
	find $(LIBEXEC) -type f -perm -100 -printf '%P\n' | \
		xargs -I{} install -Dp -m 755 $(LIBEXEC)/{} "$(INSTALLED)/libexec/sandpool/{}"
	find $(LIBEXEC) -type f ! -perm -100 -printf '%P\n' | \
		xargs -I{} install -Dp -m 644 $(LIBEXEC)/{} "$(INSTALLED)/libexec/sandpool/{}"
	ops/make-manual.sh $(BIN)/sandpool >$(BUILD)/sandpool.1
	$(WITH_PREFIX) ops/systemd/sandpool.service >$(BUILD)/sandpool.service
	$(WITH_PREFIX) ops/sandpool.apparmor >$(BUILD)/sandpool.apparmor
	install -D -m 644 -t "$(INSTALLED)/share/man/man1" $(BUILD)/sandpool.1
	install -D -m 644 -t "$(INSTALLED)/lib/systemd/system" $(BUILD)/sandpool.service
	install -D -m 644 ops/systemd/sysusers.conf "$(INSTALLED)/lib/sysusers.d/sandpool.conf"
	install -D -m 644 -t "$(INSTALLED)/share/sandpool" ops/sandpool.ini ops/sandpool.logrotate \
		$(BUILD)/sandpool.apparmor $(wildcard ops/alerts.yml)
	printf '%s\n' README.md LICENSE docs/* clients/http/openapi.json | \
		xargs -I{} install -D -m 644 {} "$(INSTALLED)/share/doc/sandpool/{}"

uninstall:
	cd "$(INSTALLED)" && $(RM) -r bin/sandpool libexec/sandpool share/sandpool \
		share/doc/sandpool share/man/man1/sandpool.1 lib/systemd/system/sandpool.service \
		lib/sysusers.d/sandpool.conf

deb: all
	$(RM) -r $(BUILD)/package
	@$(MAKE) --no-print-directory -s install PREFIX=/usr DESTDIR=$(abspath $(BUILD))/package/root
	ops/debian/pack.sh $(BUILD)/package $(VERSION) $(DEB)

test-package: deb
	@ops/install-packages.sh test
	SANDPOOL_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m guest.package $(DEB)
