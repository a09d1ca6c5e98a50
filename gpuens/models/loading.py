"""Opening any model file."""

from gpuens.files import PathLike
from gpuens.model_file import ModelFile
from gpuens.models.model import KIND, Model
from gpuens.predictor import Predictor


def load_model(path: PathLike) -> Predictor:
    """Read a model file, without running any code from it."""
    file = ModelFile.load(path)
    if file.kind == KIND:
        return ensemble_in(file, path)
    from gpuens.supervised.model import StackModel

    return StackModel.from_file(file, path)


def ensemble_in(file: ModelFile, path: PathLike) -> Model:
    """Rebuild the ensemble from the `file` that was read from `path`, whatever its format."""
    if file.format_version > 1:
        return Model.from_file(file, path)
    from gpuens.models.format1 import migrate

    return migrate(file, path)
