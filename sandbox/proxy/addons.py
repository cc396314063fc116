"""The two of mitmproxy's addons that the proxy uses, without the rest: those load Flask, LDAP and more."""

import importlib.util
import sys

if _package := importlib.util.find_spec("mitmproxy.addons"):
    # A package whose __init__ has not run.
    sys.modules.setdefault(_package.name, importlib.util.module_from_spec(_package))

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig

__all__ = ["Proxyserver", "TlsConfig"]
