"""Reading one sheet of an Excel workbook as a table of texts."""
