"""Loads the stored state of each alias with `calibration: auto` into its `CalibrationIndex`."""

import logging
from contextlib import closing
from typing import TYPE_CHECKING

from ..config.schema import Config
from ..routing.calibration_index import CalibrationIndex
from ..routing.calibration_state import CalibrationState
from ..routing.table import RoutingTable
from ..stores.connection import StoreUnavailableError

if TYPE_CHECKING:
    from ..journal.calibration_store import CalibrationKey, CalibrationStore


def load_state(store: "CalibrationStore", key: "CalibrationKey", index: CalibrationIndex, *, reads_maps: bool) -> None:
    """Maps that are missing or damaged do not replace those of `index`. Raises StoreUnavailableError."""
    # The progress is read first: a fit stores both at once, so the maps are then at least as new.
    progress, calibration = store.read_progress(key), index.calibration
    is_damaged = bool(index.state and index.state.is_damaged)
    if reads_maps:
        try:
            stored, is_damaged = store.read_maps(key), False
            if stored and stored != calibration:  # a new object invalidates the cached plans
                calibration = stored
        except ValueError:
            if not is_damaged:
                message = "The stored calibration maps of %s are damaged, and are ignored until a gateway replaces them"
                logging.getLogger("probity").error(message, key.alias)
            is_damaged = True
    index.replace_state(CalibrationState(calibration, progress, is_damaged))


def load_stored_calibrations(config: Config, table: RoutingTable) -> str | None:
    """Load every automatic alias once, for a command. If the journal cannot be read, log the reason and return it."""
    if not table.auto_calibration_indexes:
        return None
    # These imports are deferred, because SQLAlchemy costs start-up time and memory.
    from ..journal.calibration_store import CalibrationKey
    from ..journal.database import JournalDatabase

    try:
        with closing(JournalDatabase(config)) as database:
            has_state = database.exists() and database.calibrations.is_migrated()
            for name, index in table.auto_calibration_indexes.items():
                if has_state:
                    key = CalibrationKey(name, index.calibration.reference_target)
                    load_state(database.calibrations, key, index, reads_maps=True)
                else:
                    index.replace_state(CalibrationState(index.calibration))
    except StoreUnavailableError as error:
        logging.getLogger("probity").warning("The journal cannot be read (%s), so no stored map is applied", error)
        return str(error)
    return None
