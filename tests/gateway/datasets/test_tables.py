import datetime

import openpyxl
import pytest

from probity.gateway.datasets.dataset import InputError

CANONICAL_CSV = 'id,body,is_fraud\n007,"Café, two\nlines",yes\n008,plain; text,\n009,"a ""quote""",no\n'
EXPECTED_ROWS = [("007", "Café, two\nlines", 1), ("008", "plain; text", None), ("009", 'a "quote"', 0)]


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        'sep=;\nid;body;is_fraud\n007;"Café, two\nlines";TRUE\n008;"plain; text";\n009;"a ""quote""";0,0',
        'id\tbody\tis_fraud\n007\t"Café, two\nlines"\t1\n008\tplain; text\n009\ta "quote"\tN\n',
        "Tickets, for March\n,,\n\n" + CANONICAL_CSV.replace("008", ",,\n\n008") + ",,\n",
        "Body\n" + CANONICAL_CSV,
        CANONICAL_CSV.replace("id,body,is_fraud", "ID, BODY ,Is Fraud").replace("yes", " Yes\xa0"),
        CANONICAL_CSV.replace("008", "\ufeffid,body,is_fraud\n008"),
        'id, body, is_fraud\n007, "Café, two\nlines", yes\n008, plain; text,\n009, "a ""quote""", no\n',
        CANONICAL_CSV.replace("yes\n", "yes,\n").replace("no\n", "no,\n").replace("text,\n", "text,,\n"),
    ],
)
def test_csv_variant_is_read_like_the_canonical_file(read_table, content):
    assert read_table(content) == EXPECTED_ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_other_than_utf8_must_be_specified(read_table, encoding):
    with pytest.raises(InputError, match=r"line \d: the text is not utf-8"):
        read_table(CANONICAL_CSV.encode(encoding))
    assert read_table(CANONICAL_CSV.encode(encoding), encoding=encoding) == EXPECTED_ROWS
    with pytest.raises(InputError, match=f"is UTF-8, and not {encoding}"):
        read_table(CANONICAL_CSV.encode(), encoding=encoding)


def test_single_column_needs_no_quotes(read_table):
    assert [text for _, text, _ in read_table('body\none, two; three\n"four\nfive"\n', labels=[])] == [
        "one, two; three",
        "four\nfive",
    ]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (CANONICAL_CSV.replace("body", "text"), "no column 'body'. Detected columns: id, text, is_fraud"),
        (CANONICAL_CSV.replace(",no", ",maybe"), "line 5: 'maybe' is not a label for question 'fraud'"),
        (CANONICAL_CSV.replace("plain; text", "plain, text"), "line 4: the row has 4 cells"),
        ("id,body,is_fraud\n1,Hello, there,\n2,fine,\n", "line 2: the row has 4 cells"),
        ("id,body,is_fraud\n1,Hello,,\n2,fine, thanks,,\n", "line 3: the row has 5 cells"),
        ('id\tbody\tis_fraud\n1\t"Never\tno\n2\tfine\tno\n3\tthe 27"\tno\n', "line 2: a quote inside a cell"),
        (CANONICAL_CSV + '010,"open,no\n011,b,no\n', "line 6: .* a quote is not closed"),
        (CANONICAL_CSV + f"010,{'x' * 10_001},no\n", "line 6: a cell is over"),
        (CANONICAL_CSV.replace("id,", "body,"), "2 columns named 'body'"),
        (CANONICAL_CSV.encode("utf-16-le").replace(b"\xe9", b"e"), "may be UTF-16"),
        ("id,body,is_fraud\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(read_table, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_table(content)


def test_workbook_sheet_and_header_are_detected(read_table, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the body"])
    sheet = workbook.create_sheet("Tickets")
    rows = [(7, "Café, two_x000D_\nlines", True), (), ("008", "plain; text"), (9.0, 'a "quote"', 0)]
    for row in [("March",), (), ("id", "Body", "is_fraud"), *rows, (datetime.date(2027, 1, 2), 1.1 + 2.2)]:
        sheet.append(row)
    sheet["A4"].number_format = sheet["A7"].number_format = "000"
    workbook.save(tmp_path / "in.xlsx")
    assert read_table(None, "in.xlsx") == (expected := [*EXPECTED_ROWS, ("2027-01-02", "3.3", None)])
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "in.xlsx")
    with pytest.raises(InputError, match="several sheets: Tickets, Tickets Copy"):
        read_table(None, "in.xlsx")
    assert read_table(None, "in.xlsx", sheet="tickets") == expected
    with pytest.raises(InputError, match="is corrupt"):
        read_table((tmp_path / "in.xlsx").read_bytes()[:-30], "truncated.xlsx")


def test_cell_without_a_value_is_neither_text_nor_an_empty_label(read_table, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("id", "body", "is_fraud"), (1, "=A2"), (2, "#N/A"), ("=A2", "fine")]:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    assert read_table(None, "in.xlsx", text=["id", "body"]) == []
    assert read_table(None, "in.xlsx") == [("=A2", "fine", None)]
    workbook.active.append((4, "fine", "=A2>0"))
    workbook.save(tmp_path / "in.xlsx")
    with pytest.raises(InputError, match="row 5: '=A2>0' is not a label"):
        read_table(None, "in.xlsx")
