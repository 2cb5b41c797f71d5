//! Generated columns that the stream leaves out. The database computes them from the other values,
//! as its expressions are immutable.

use frazil_base::Result;

use crate::catalog::{Generation, Table};
use crate::rows::{Cell, TextRows};
use crate::wire::{Connection, literal, quoted};

/// Sets attribute `index` in the `wanted` rows. Gives those that have only some of the values that
/// it needs, or `None` if the database cannot compute it.
pub(super) async fn compute(
    connection: &mut Connection,
    table: &Table,
    (index, generation): (usize, &Generation),
    rows: &mut TextRows,
    wanted: &[usize],
) -> Result<Option<Vec<usize>>> {
    let (mut inputs, mut columns) = (Vec::new(), String::new());
    for (number, type_name) in &generation.inputs {
        let Some(input) = table.attributes.iter().position(|it| it.number == *number) else {
            return Ok(None);
        };
        inputs.push(input);
        let name = quoted(&table.attributes[input].name);
        columns += &format!(", column{}::{type_name} AS {name}", inputs.len() + 1);
    }
    let (mut lacking, mut values) = (Vec::new(), Vec::new());
    for &row in wanted {
        let cells = || inputs.iter().map(|input| rows.cell(row, *input));
        let unchanged = cells().filter(|cell| *cell == Cell::Unchanged).count();
        if unchanged == 0 {
            let text = |cell: Cell| cell.to_text().map_or("NULL".into(), |text| literal(&text));
            values.push(format!(
                "({row}{})",
                String::from_iter(cells().map(|it| format!(",{}", text(it))))
            ));
        } else {
            lacking.extend((unchanged < inputs.len()).then_some(row));
            rows.set(row, index, Cell::Unchanged);
        }
    }
    if values.is_empty() {
        return Ok(Some(lacking));
    }
    let query = format!(
        "SELECT \"frazil row\", {} FROM (SELECT column1 AS \"frazil row\"{columns} FROM (VALUES {}) v) t",
        generation.expression,
        values.join(",")
    );
    let Ok(computed) = connection.attempt(&query).await? else { return Ok(None) };
    for answer in computed {
        let row = answer.get(0).ok().filter(|row| *row < rows.len());
        row.into_iter().for_each(|row| rows.set(row, index, Cell::of(answer.text(1))));
    }
    Ok(Some(lacking))
}
