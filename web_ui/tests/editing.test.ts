import { expect, test } from "vitest";
import { Editing } from "../src/model/editing";
import { LocalDocument } from "./fakes";

function open(sources: Record<string, string>) {
  const document = new LocalDocument(sources);
  return { document, editing: new Editing(document) };
}

test("undoing a split joins the texts as they are now, and redoing parts them again", () => {
  const { document, editing } = open({ a: "x = 1\n\ny = 2" });
  editing.split(6);
  document.type(0, "x = 10");
  document.type(1, "y = 20");
  editing.undo();
  expect(document.cells).toMatchObject([{ id: "a", source: "x = 10\n\ny = 20" }]);
  document.type(0, "w = 0\nx = 10\n\ny = 20\nz = 3");
  editing.redo();
  expect(document.sources).toEqual(["w = 0\nx = 10", "y = 20\nz = 3"]);
});

test("a split inside a line is undone without a line break", () => {
  const { document, editing } = open({ a: "onetwo" });
  editing.split(3);
  editing.undo();
  expect(document.sources).toEqual(["onetwo"]);
});

test.each([
  ["a = 1\n\nb = 2\n\nc = 3", ["a = 1", "b = 2", "c = 3"]],
  ["a = 11\n\nb = 22\n\nc = 33", ["a = 11", "b = 22", "c = 33"]],
  ["a = 1\n\n# b\nb = 2\n\nc = 3\nd = 4", ["a = 1", "# b\nb = 2", "c = 3\nd = 4"]],
  ["a = 1\nb = 2\nc = 3", ["a = 1", "b = 2", "c = 3"]],
])("undoing a merge gives each cell its part of %j", (typed, parts) => {
  const { document, editing } = open({ a: "a = 1", b: "b = 2", c: "c = 3" });
  editing.select("c", true);
  editing.join();
  document.type(0, typed);
  editing.undo();
  expect(document.sources).toEqual(parts);
  editing.redo();
  expect(document.sources).toEqual([typed]);
});

test("a merged text that was written anew is neither lost nor repeated", () => {
  const { document, editing } = open({ a: "first", b: "second" });
  editing.join();
  document.type(0, "something else");
  editing.undo();
  expect(document.sources.join("")).toBe("something else");
});

test("undoing a merge brings back outputs, types and a text's own line ends", () => {
  const { document, editing } = open({ a: "a\n", b: "\nb" });
  document.changeCell("a", (cell) => ({ ...cell, outputs: [{ output_type: "stream", name: "stdout", text: "1" }] }));
  document.changeCell("b", (cell) => ({ ...cell, cell_type: "raw" }));
  const before = document.cells;
  editing.join();
  editing.undo();
  expect(document.cells).toEqual(before);
});

test("several steps are undone in turn, around what was typed and received", () => {
  const { document, editing } = open({ a: "1", b: "2", c: "3" });
  editing.move(1);
  editing.select("c");
  editing.remove();
  document.type(0, "22");
  document.change(({ cells }) => ({ cells: [...new LocalDocument({ d: "4" }).cells, ...cells] }));
  editing.undo();
  expect(document.sources).toEqual(["4", "22", "1", "3"]);
  editing.undo();
  expect(document.sources.filter((source) => source !== "4")).toEqual(["1", "22", "3"]);
});

test("an undo that conflicts with later typing makes no second cell", () => {
  const { document, editing } = open({ a: "title" });
  editing.setHeading(2);
  document.type(0, "other");
  editing.undo();
  expect(document.cells).toMatchObject([{ cell_type: "code", source: "other" }]);
});

test("a cut cell is itself when it is pasted, and a copy the next time", () => {
  const { document, editing } = open({ a: "1", b: "2" });
  editing.copy();
  editing.remove();
  editing.paste(1);
  editing.paste(2);
  expect(document.cells.map(({ id }) => id === "a")).toEqual([false, true, false]);
});
