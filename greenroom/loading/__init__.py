"""A file of rows, read into checked records for one datastore.

    with check_file(path, datastore, ReadOptions(key="sku")) as records:
        for key, data in records: ...

The file is read once, to its end, and what it holds waits on disk. So nothing is given out until
every row has passed, what is given out is what was checked, and memory stays level.
"""

from greenroom.loading.checking import check_file, check_stream
from greenroom.loading.faults import Fault, FaultyFile
from greenroom.loading.options import ReadOptions
from greenroom.loading.spool import CheckedRecords

__all__ = ["CheckedRecords", "Fault", "FaultyFile", "ReadOptions", "check_file", "check_stream"]
