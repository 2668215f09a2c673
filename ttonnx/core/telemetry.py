"""onnxruntime's official builds report their use to its maker, unless told not to."""

import os
import sys

_SWITCH = "ORT_DISABLE_TELEMETRY"


def turn_telemetry_off() -> None:
    """The one change that importing ttonnx makes; a value that the user has set stands."""
    os.environ.setdefault(_SWITCH, "1")
    # The variable only counts before onnxruntime starts; this stops the later events.
    if os.environ[_SWITCH] == "1" and (runtime := sys.modules.get("onnxruntime")):
        runtime.disable_telemetry_events()
