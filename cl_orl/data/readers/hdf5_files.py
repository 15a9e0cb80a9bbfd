"""Opening an HDF5 file for reading, whoever else has it open."""

from pathlib import Path

import h5py


def open_hdf5(path: Path) -> h5py.File:
    """The file, without a lock: shared disks often have none, and another program may hold it."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        # Within one process, HDF5 wants every handle of a file to agree on locking.
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")
