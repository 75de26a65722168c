# The npm package. It needs npm and a registry, so it is not part of `all`.
NODE_CLIENT := clients/node
NODE_MODULES := $(NODE_CLIENT)/node_modules/.package-lock.json

.PHONY: node-client lint-node
E2E_NEEDS += node-client
LINT_TARGETS += lint-node

$(NODE_MODULES): $(NODE_CLIENT)/package-lock.json
	cd $(NODE_CLIENT) && npm ci --no-audit --no-fund --ignore-scripts

$(NODE_CLIENT)/dist/index.js: $(NODE_MODULES) $(wildcard $(NODE_CLIENT)/src/*.ts) \
		$(NODE_CLIENT)/tsconfig.json
	$(RM) -r $(@D)
	cd $(NODE_CLIENT) && npm run --silent build

node-client: $(NODE_CLIENT)/dist/index.js

lint-node: $(NODE_MODULES)
	cd $(NODE_CLIENT) && npm run --silent lint
