"""Keeps secrets out of config errors, which are printed and logged.

A typo can turn a secret into the name of a setting, a variable or an alias. So an error quotes text from the config
only if it has the form of a name. Otherwise the line number locates it.
"""

import re

REDACTED = "(hidden)"
# Words, numbers and short codes, as in jev-1.14, llama3:8b or K8S_OPENAI_KEY. A random string rarely matches.
_NAME_PART = re.compile(r"\w{0,5}|\d{1,8}|(?:[A-Z]+|[a-z]+|[a-z]*(?:[A-Z][a-z]{2,})+[A-Z]{0,3})\d{0,2}", re.ASCII)
_SEPARATOR = re.compile(r"[-_./*:~@+]")
_MAX_NAME_LENGTH = 48
_MAX_PART_LENGTH = 14
_SETTING_AND_VALUE = re.compile(r"((?:api_)?key|url|redis_url|proxy|authorization)([:= ]).+", re.IGNORECASE | re.DOTALL)


def redact_if_secret(text: str) -> str:
    """Return `text` if it has the form of a name, and otherwise a placeholder."""
    if match := _SETTING_AND_VALUE.fullmatch(text):
        return match[1] + match[2] + REDACTED
    parts = _SEPARATOR.split(text)
    is_name = len(text) <= _MAX_NAME_LENGTH and all(
        len(part) <= _MAX_PART_LENGTH and _NAME_PART.fullmatch(part) for part in parts
    )
    return text if is_name and "sk" not in parts else REDACTED
