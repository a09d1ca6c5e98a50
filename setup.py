"""Package layout; the metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["gpuens", "gpuens.*"]), "gpuens.kernels"],
    package_dir={"gpuens.kernels": "kernels"},
    package_data={"gpuens.kernels": ["*.cu", "*.cuh"], "": ["py.typed", "*.html", "*.css", "*.js", "*.json"]},
)
