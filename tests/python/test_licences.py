"""The installed wheel has the licences of the code in it."""

import re
from importlib import metadata

import pytest

# For each library, its folder among the licences and some words of its text.
COMPILED_IN = {
    "boost": "Boost Software License",
    "cli11": "University of Cincinnati",
    "fmtlib": "Victor Zverovich",
    "highway": "Apache License",
    # Its copy of tsl::robin_map has a notice of its own.
    "nanobind": "Thibaut Goetghebuer-Planchon",
    "nlohmann-json3": "Niels Lohmann",
    "numpy": "NumPy Developers",
}
BUNDLED = {
    "libOpenCL": ("ocl-icd", "Redistribution and use"),
    "libclblast": ("clblast", "TERMS AND CONDITIONS FOR USE"),
    "libfmt": ("fmtlib", "Permission is hereby granted"),
    "libhwy": ("highway", "TERMS AND CONDITIONS FOR USE"),
    "libonnx_proto": ("onnx", "ONNX"),
    "libprotobuf": ("protobuf", "Redistribution and use"),
    "libunistring": ("libunistring", "GNU LESSER GENERAL PUBLIC LICENSE"),
}


def test_the_wheel_has_the_licences_of_its_libraries():
    files = [file for package in metadata.distributions(name="flatnet") for file in package.files]
    bundled = [re.sub("-[0-9a-f]{8}.*", "", file.name) for file in files if file.parts[0] == "flatnet.libs"]
    if not bundled:
        pytest.skip("flatnet was not installed from the wheel of tools/wheel")
    for folder, words in [*COMPILED_IN.items(), *(BUNDLED[library] for library in bundled)]:
        texts = [file.read_text() for file in files if f"/licenses/third-party/{folder}" in str(file)]
        assert any(words in text for text in texts), folder
