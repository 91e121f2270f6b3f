"""What PyInstaller cannot see by reading imports: data files, and modules that are loaded by name."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

# The checkpoint is only for training and export. A frozen program takes a GPU's bundle as its `model`.
datas = collect_data_files(
    "kgrrg_sdk", excludes=["default_model/checkpoint", "default_model/*.npz"]
) + collect_data_files("highdicom")
hiddenimports = [
    *collect_submodules(
        "kgrrg_sdk", lambda name: name.split(".")[1:2] not in (["services"], ["freezing"], ["console"])
    ),
    *collect_submodules("imagecodecs"),
    *collect_submodules("hl7apy"),
]
# It finds its versions by listing its own folder.
module_collection_mode = {"hl7apy": "py"}
