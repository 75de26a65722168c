$(eval $(call program,$(LIBEXEC)/sandpool-supervisor,poolmgr/supervisor/*.c,inih libcrypto libseccomp))
