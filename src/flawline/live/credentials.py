"""Keeps passwords and tokens out of the settings file, and out of git."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ruamel.yaml import YAML, YAMLError

from flawline.support.errors import FlawlineError

SECRETS_FILE = "secrets.yaml"  # beside the settings file
_PLACEHOLDER = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_URL_PASSWORD = re.compile(r"://[^:/]*:.+@|(pass(word|wd)?|pwd?|token|key|auth)=[^&]", re.I)


def expand_secrets(values: dict[str, Any], settings_path: Path | None) -> None:
    """Replaces each `${NAME}` in the settings that can hold a secret. The environment overrides the file."""
    secrets_path = settings_path.with_name(SECRETS_FILE) if settings_path else None

    def get_secret(match: re.Match[str]) -> str:
        name, before, after = match[1], match.string[: match.start()], match.string[match.end() :]
        value = os.environ.get(name) or _read_secrets(secrets_path).get(name)
        if not value:
            alternative = f", or add it to {secrets_path}" if secrets_path else ""
            raise FlawlineError(f"${{{name}}} has no value: set the environment variable {name}{alternative}")
        is_login_or_query = "://" in before and ("@" in after or "?" in before)
        return quote(value, safe="", errors="surrogateescape") if is_login_or_query else value

    for section, key in _find_secret_settings(values):
        section[key] = _PLACEHOLDER.sub(get_secret, section[key])


def has_literal_secret(values: dict[str, Any]) -> bool:
    texts = [(key, _PLACEHOLDER.sub("", section[key])) for section, key in _find_secret_settings(values)]
    return any(text if key in ("token", "headers") else _URL_PASSWORD.search(text) for key, text in texts)


def exclude_from_git(path: Path, say: Callable[[str], None]) -> None:
    """Makes `git add -A` omit `path`, if it is in a repository that does not ignore it yet."""

    def run_git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *arguments], cwd=path.parent, capture_output=True)

    advice = f"Passwords belong in the environment, or in an untracked {SECRETS_FILE}."
    try:
        if run_git("check-ignore", "--quiet", "--", path.name).returncode != 1:  # ignored, or no repository
            return
    except OSError:  # git is not installed
        return
    if run_git("ls-files", "--", path.name).stdout:
        say(f"Warning: git tracks {path}, which holds a password or token. Change that secret. {advice}")
        return
    output = run_git("rev-parse", "--git-path", "info/exclude", "--show-prefix").stdout
    exclude_name, prefix = os.fsdecode(output).split("\n")[:2]
    exclude_path, pattern = path.parent / exclude_name, re.sub(r"([\\*?\[ ])", r"\\\1", prefix + path.name)
    try:
        exclude_path.parent.mkdir(exist_ok=True)
        with exclude_path.open("ab") as file:
            file.write(os.fsencode(f"\n/{pattern}\n"))
    except OSError as error:
        say(
            f"Warning: {path} holds a password or token, and {exclude_path} cannot be written: {error.strerror}"
        )
    else:
        say(f"{path} holds a password or token, so it was added to {exclude_path}. {advice}")


def _find_secret_settings(values: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """The section and key of each. `values` is not validated yet, so any part may have the wrong type."""
    candidates = [(values.get("mqtt"), "url"), (values.get("page"), "token")]
    for camera in values["cameras"] if isinstance(values.get("cameras"), list) else ():
        candidates.append((camera, "source"))
        if isinstance(camera, dict) and isinstance(options := camera.get("options"), dict):
            candidates += [(options, key) for key in options]
    for section, key in candidates:
        if isinstance(section, dict) and isinstance(section.get(key), str):
            yield section, key


def _read_secrets(path: Path | None) -> dict[str, str]:
    if not path or not path.exists():
        return {}
    try:
        secrets = YAML(typ="base").load(path.read_bytes()) or {}  # `base` keeps 0123 and `no` as text
    except OSError as error:
        raise FlawlineError(f"Cannot read {path}: {error.strerror}") from error
    except YAMLError:  # Its message would quote the secret.
        secrets = None
    if not isinstance(secrets, dict) or not all(isinstance(value, str) for value in secrets.values()):
        raise FlawlineError(f"{path} must hold one line for each secret, such as CAMERA_PASSWORD: 'text'")
    return secrets
