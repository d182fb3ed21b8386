import pytest

from probity.gateway.datasets.number_formats import format_number, format_text

ACCOUNTING_FORMAT = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "format_code", "expected"),
    [
        (0.15, "0%", "15%"),
        (0.145, "0%", "15%"),
        (-0.0725, "0.00%", "-7.25%"),
        (-0.001, "0%", "0%"),
        (0, "0.0%", "0.0%"),
        (15, '0"%"', "15%"),
        (15, "0\\%", "15%"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (-1234.5, "$#,##0.00", "-$1,234.50"),
        (-1234.5, "$#,##0.00_);[Red]($#,##0.00)", "($1,234.50)"),
        (1234.5, ACCOUNTING_FORMAT, "$1,234.50"),
        (0, ACCOUNTING_FORMAT, "$-"),
        (9.9, "#,##0.00\\ [$€-407]", "9.90 €"),
        (2.5, '0.0## "kg"', "2.5 kg"),
        (2.25, 'General" m/s"', "2.25 m/s"),
        (0.5, '# ?/?" in"', "0.5 in"),
        (0.5, '# ?/16" in"', "0.5 in"),
        (1_234_567, '0.0,,"M"', "1.2M"),
        (1_234_567, "#,##0,", "1,235"),
        (2500, '[>=1000000]0.0,,"M";[>=1000]0.0,"K";0', "2.5K"),
        (123, "00000", "00123"),
        (1_234_567, "00000", "1234567"),
        (5_551_234_567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (1_234_567, "[<=9999999]###-####;(###) ###-####", "123-4567"),
        (42, '"INV-"0000', "INV-0042"),
        (1, '"Yes";;"No"', "Yes"),
        (0, '"Yes";;"No"', "No"),
    ],
)
def test_format_that_changes_the_meaning_is_applied(value, format_code, expected):
    assert format_number(value, format_code) == expected


@pytest.mark.parametrize(
    "format_code",
    [
        "General",
        "@",
        "0",
        "0.00",
        "#,##0",
        "0.00E+00",
        "# ??/??",
        "# ?/10",
        "#,##0_);[Red](#,##0)",
        '0;-0;"-"',
        ";;;",
        "",
    ],
)
@pytest.mark.parametrize("value", [1234.567, -1234.567, 0, 123456789012345])
def test_format_that_only_changes_the_notation_keeps_the_full_value(value, format_code):
    assert format_number(value, format_code) == str(value)


@pytest.mark.parametrize(("format_code", "expected"), [('"SKU-"@', "SKU-a1"), (ACCOUNTING_FORMAT, "a1"), ("0%", "a1")])
def test_text_section_is_applied_to_text(format_code, expected):
    assert format_text("a1", format_code) == expected
