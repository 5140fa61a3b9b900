"""Values at the edges of each type."""

import json

_DOCUMENT = {"a": [1, -70000, 2**40, 2**63, 1.5, 1e100, None, True, {}], "é\n": 'x"y', "long": "z" * 70000}
VALUES = {
    "tinyint": ["-128", "127"],
    "tinyint unsigned": ["255"],
    "smallint": ["-32768"],
    "mediumint": ["-8388608", "8388607"],
    "mediumint unsigned": ["16777215"],
    "year": ["1901", "2155", "0"],
    "int unsigned": ["4294967295"],
    "int(6) zerofill": ["42"],
    "bigint": ["-9223372036854775808"],
    "bigint unsigned": ["18446744073709551615", "0"],
    "decimal(38,20)": ["123.456", "0.001", "-0.00000000000000000001", "0"],
    "decimal(65,30)": [f"-{'9' * 35}.{'9' * 30}", "1"],
    "decimal(5,5)": ["-0.00001", "0.99999"],
    "decimal(18,0)": ["-1000000000", "999999999999999999"],
    "float": ["0.1", "16777216", "3.4e38", "1.17549435e-38"],
    "double": ["0.1", "1.7976931348623157e308", "-2.2250738585072014e-308"],
    "bit(1)": ["0", "1"],
    "bit(10)": ["53", "1023"],
    "bit(64)": ["18446744073709551615"],
    "date": ["'0001-01-01'", "'9999-12-31'"],
    "datetime": ["'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'"],
    "datetime(3)": ["'2022-11-05 10:30:33.614'"],
    "timestamp(6) NULL": ["'1970-01-01 00:00:01.000001'", "'2038-01-19 03:14:07.999999'"],
    "time": ["'-838:59:59'", "'838:59:59'", "'00:00:00'"],
    "time(2)": ["'-00:00:00.01'", "'-01:02:03.45'"],
    "time(6)": ["'-25:00:00.000001'"],
    "char(3)": ["''", "'é'"],
    "char(200)": ["REPEAT('😀', 200)"],
    "varchar(300)": [r"'tab\tline\nreturn\rnul\0 back\\slash '' quote \Z '", r"'\\N'", "'NULL'", "''"],
    "varchar(20) CHARACTER SET latin1": ["'€ÿ'"],
    "varchar(20) CHARACTER SET utf16": ["'😀a'"],
    "varchar(20) CHARACTER SET sjis": ["'日本語'", "'a b'"],
    "tinytext CHARACTER SET latin1": ["REPEAT('é', 255)"],
    "longtext": ["REPEAT('x', 100000)"],
    "binary(4)": ["X'01000000'", "X'00000000'"],
    "varbinary(300)": ["X''", "X'00ff5c0a09'"],
    "blob": ["X'deadbeef'"],
    "enum('a','b c','é')": ["'b c'", "'é'"],
    "set('a','b','c')": ["''", "'a,c'"],
    "json": ["'null'", "'[]'", "'\"x\"'", "'" + json.dumps(_DOCUMENT).replace("\\", "\\\\") + "'"],
    "point": ["POINT(1.5, -2)"],
    "varchar(5)": ["'last'"],
}
ONLY = {
    "mariadb": {
        "uuid": ["'123e4567-e89b-12d3-a456-426655440000'", "'123e4567-e89b-42d3-a456-426655440000'"],
        "inet6": ["'2001:db8::ff00:42:8329'", "'::ffff:192.0.2.1'"],
        "inet4": ["'192.0.2.0'"],
    },
    "mysql": {
        "json NULL": [
            "JSON_ARRAY(DATE '2020-01-02', TIME '-30:04:05.5', TIMESTAMP '2020-01-02 03:04:05', X'00ff')",
            "JSON_OBJECT('price', 1.25, 'small', -1e-7, 'whole', 2e0)",
            "JSON_ARRAY(1e14, 1e15, 1e16, 1e-15, 1e-16, 0e0, 1234567890123456.7e0, 12345678901234567e0)",
        ]
    },
}


def insert(values, first_id):
    rows = (
        ", ".join([str(first_id + row), *([*each, *["NULL"] * 5][row] for each in values.values())])
        for row in range(5)
    )
    return "INSERT INTO t VALUES " + ", ".join(f"({row})" for row in rows)
