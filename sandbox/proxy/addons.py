"""Imports the two mitmproxy addons that the proxy uses. The others would load Flask, LDAP and more."""

import importlib.util
import sys

if _package := importlib.util.find_spec("mitmproxy.addons"):
    # Register the package without running its __init__, which imports every addon.
    sys.modules.setdefault(_package.name, importlib.util.module_from_spec(_package))

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig

__all__ = ["Proxyserver", "TlsConfig"]
