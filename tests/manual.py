"""The ONNX client of docs/shipping.md, as it is printed there."""

import re
from pathlib import Path

_page = (Path(__file__).parents[1] / "docs" / "shipping.md").read_text("utf-8")
_client = re.search(r"```python\n(import json\n.*?)\nlabel, prob", _page, re.DOTALL)
_names = {}
# `serve` takes a session, so the tests that do not call it need no onnxruntime.
exec(_client[1].replace("import onnxruntime\n", ""), _names)
serve = _names["serve"]
