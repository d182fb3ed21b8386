"""Number formatting for tables and reports. None is formatted as "-", never as zero."""


def format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def format_share_with_interval(share: float | None, interval: tuple[float, float] | None) -> str:
    return f"{format_percent(share)} ({interval[0]:.1%} to {interval[1]:.1%})" if interval else "-"


def format_fixed(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def format_dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:.6f}"


def format_threshold(threshold: float | None) -> str:
    """Format `threshold` at full precision, since rounding it would change which answers pass."""
    return "-" if threshold is None else repr(threshold)
