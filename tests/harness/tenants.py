"""The tokens of the tests' tenants."""

TOKENS = {"acme": "token-of-acme-0123456789", "umbra": "token-of-umbra-0123456789"}


def write_tokens(folder, tokens=TOKENS):
    """Makes each tenant's `token_file` in `folder`, under its name. Returns the folder."""
    for tenant, token in tokens.items():
        (folder / tenant).touch(mode=0o600)
        (folder / tenant).write_text(token)
    return folder
