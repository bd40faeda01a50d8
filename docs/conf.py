"""Sphinx configuration. Build with `python -m sphinx -W docs build/docs`."""

import inspect
import re

import imbweight

project = "imbweight"
release = imbweight.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
# The pages link to headings by GitHub's anchors, so that they work in both renderers.
myst_heading_anchors = 3

default_role = "literal"
add_module_names = False
# The docstrings state the types.
autodoc_typehints = "none"
numpydoc_show_class_members = False
# Warn about a public signature and its docstring whose parameters differ.
numpydoc_validation_checks = {"PR01", "PR02", "PR03"}
# Users do not call this constructor.
numpydoc_validation_exclude = {r"\.Comparison$"}

html_title = f"imbweight {release}"
html_show_copyright = False
html_theme_options = {"page_width": "1200px", "body_max_width": "none"}


def skip_external_member(app, object_type, name, member, skip, options):
    """Omit members inherited from other packages, whose docstrings link to theirs."""
    function = member.fget if isinstance(member, property) else member
    module = inspect.getmodule(function)
    is_internal = module is not None and module.__name__.startswith("imbweight")
    return skip or not is_internal


def quote_shape_attributes(app, object_type, name, member, options, lines):
    """Quote the name in ``shape (n_features_in_,)``, which reST parses as a link."""
    lines[:] = [re.sub(r"\((\w+_),", r"(`\1`,", line) for line in lines]


def check_public_names(app, environment):
    """Raise if the reference omits a name in `imbweight.__all__`."""
    documented = environment.domains["py"].objects
    missing = [n for n in imbweight.__all__ if f"imbweight.{n}" not in documented]
    if missing:
        raise RuntimeError(f"The API reference must document {missing}.")


def setup(app):
    app.connect("autodoc-skip-member", skip_external_member)
    app.connect("autodoc-process-docstring", quote_shape_attributes)
    app.connect("env-check-consistency", check_public_names)
