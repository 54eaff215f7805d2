"""Lets a checkout share the `dbt` namespace with dbt-core. Wheels leave this file out."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
