"""Runs tests in an emulated machine, for the kinds of host that the build machine is not."""
