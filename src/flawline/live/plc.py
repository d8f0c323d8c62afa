"""The coils and the heartbeat of a PLC, over Modbus TCP."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flawline.live.events import Event, InUse
from flawline.live.panel import PLC, Message, Panel
from flawline.live.settings import Modbus
from flawline.live.worker import FAREWELL, TICK, Worker
from flawline.support.errors import FlawlineError

WRITE_COIL, WRITE_REGISTER = 5, 6  # Modbus function codes


class _Refused(Exception):
    """The PLC answered, but did not do as it was asked."""


class Plc:
    """Writes the present state, not changes, so a PLC that was away or has restarted catches up."""

    def __init__(self, settings: Modbus, panel: Panel, *, released: bool) -> None:
        """`released`: since the last run, someone acknowledged the stop that the coil may still show."""
        self._settings, self._panel = settings, panel
        self._client = _client_for(settings)
        self._may_clear = released  # whether we know of every stop that the coil can stand for
        self._heartbeat, self._heartbeat_taken = 0, True
        self._worker = Worker(self._exchange)
        panel.listeners.insert(0, self._hear)
        self._worker.once()  # so that the very first state is true
        panel.outputs[PLC] = self._worker.fault
        self._worker.start()

    def close(self) -> None:
        self._worker.finish()
        deadline = time.monotonic() + FAREWELL
        while self._worker.fault() and time.monotonic() < deadline:
            time.sleep(TICK)
            self._worker.once()
        self._client.close()
        if fault := self._worker.fault():
            pending = ". A stop is pending" if self._panel.signals().stop else ""
            raise FlawlineError(f"The PLC did not get the last state: {fault}{pending}")

    def _hear(self, message: Message) -> None:
        if message["type"] == "state":
            self._worker.wake.set()

    def _exchange(self) -> str | None:
        """One round; returns what went wrong."""
        from pymodbus import ModbusException

        try:
            self._write_coils()
            # The heartbeat comes after the coils were written, so it stops whenever a stop could not reach the
            # PLC.
            self._keep_alive()
            return None
        except _Refused as refusal:
            fault = str(refusal)
        except (ModbusException, OSError):
            self._client.close()
            fault = f"no answer from {self._settings.host}:{self._settings.port}"
        self._panel.belt_running = True  # we no longer know, and a standing belt excuses a silent camera
        return fault

    def _write_coils(self) -> None:
        """The stop goes first, and a refused address does not hold back the others."""
        settings, refusals = self._settings, []
        coils = {"stop": settings.stop_coil, "buzzer": settings.buzzer_coil, "fault": settings.fault_coil}
        for name, address in coils.items():
            if address is None:
                continue
            try:
                if name == "stop":
                    self._write_stop(address)
                else:
                    self._write_coil(address, getattr(self._panel.signals(), name))
            except _Refused as refusal:
                refusals.append(str(refusal))
        if refusals:
            raise _Refused("; ".join(refusals))

    def _write_stop(self, address: int) -> None:
        """A coil that is on before we have written it is a stop that the log has lost, or never got."""
        if not self._may_clear and not self._panel.stops and self._read_coil(address):
            note = "it was on when inspection started"
            self._panel.raise_event(
                Event(PLC, "latch", "stop coil", "stop", self._panel.model, note=note), None
            )
        self._may_clear = True
        self._write_coil(address, self._panel.signals().stop)

    def _keep_alive(self) -> None:
        if self._worker.wake.is_set() and not self._worker.fault():  # a new state is more urgent
            return
        if (address := self._settings.running_coil) is not None:
            self._panel.belt_running = self._read_coil(address)
        if (address := self._settings.heartbeat_register) is not None:
            if self._heartbeat_taken:  # else the same value is offered again, which is no new beat
                if not self._panel.beat():
                    return
                self._heartbeat = self._heartbeat % 32767 + 1  # also positive as a signed word
            self._heartbeat_taken = False
            answer = self._client.write_register(address, self._heartbeat, device_id=self._settings.device_id)
            _check_echo(answer, f"register {address}", WRITE_REGISTER, address, self._heartbeat)
            self._heartbeat_taken = True

    def _read_coil(self, address: int) -> bool:
        answer = self._client.read_coils(address, device_id=self._settings.device_id)
        _check(answer, f"coil {address}")
        if not answer.bits:
            raise _Refused(f"coil {address} was read, but the answer is empty")
        return bool(answer.bits[0])

    def _write_coil(self, address: int, value: bool) -> None:
        answer = self._client.write_coil(address, value, device_id=self._settings.device_id)
        _check_echo(answer, f"coil {address}", WRITE_COIL, address, value)


@contextmanager
def fault_on_failure(settings: Modbus | None) -> Iterator[None]:
    """Tell the PLC if inspection cannot even start. The stop coil stays as it is."""
    try:
        yield
    except InUse:  # Another `watch` is guarding the belt.
        raise
    except Exception:
        if settings and settings.fault_coil is not None:
            from pymodbus import ModbusException

            with suppress(ModbusException, OSError), _client_for(settings) as client:
                client.write_coil(settings.fault_coil, True, device_id=settings.device_id)
        raise


def _client_for(settings: Modbus) -> Any:
    from pymodbus.client import ModbusTcpClient

    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it logs every attempt to reconnect
    return ModbusTcpClient(settings.host, port=settings.port, timeout=1, retries=0)


def _check(answer: Any, what: str) -> None:
    if answer.isError():
        raise _Refused(f"{what} refused with Modbus exception {answer.exception_code}")


def _check_echo(answer: Any, what: str, function: int, address: int, value: int) -> None:
    """A device that has made a write answers with the same function, address and value."""
    _check(answer, what)
    echoed = getattr(answer, "bits" if function == WRITE_COIL else "registers", [])
    if (answer.function_code, answer.address, echoed[:1]) != (function, address, [value]):
        raise _Refused(f"{what} was not set: the answer does not repeat what was written")
