// Heat maps: the cell under the pointer is read out, and a large map zooms on a click.
const readout = document.getElementById("readout");
const FEWEST_CELLS = 60;

function colourReader(image, map) {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  return (row, column) => {
    context.drawImage(image, -column, -row);
    const pixel = context.getImageData(0, 0, 1, 1).data;
    // The nearest colour, since some browsers add noise to what a canvas gives back.
    const gaps = map.colours.map((colour) => Math.hypot(...colour.map((part, at) => part - pixel[at])));
    return map.levels[gaps.indexOf(Math.min(...gaps))];
  };
}

for (const chart of document.querySelectorAll("[data-readout]")) {
  const map = JSON.parse(chart.dataset.readout);
  const frame = chart.querySelector("svg");
  const image = frame.querySelector("image");
  const [width, height] = [map.columns.length, map.rows.length];
  const valueAt = map.values ? (row, column) => map.values[row].split(" ")[column] : colourReader(image, map);
  const within = (value, most) => Math.max(0, Math.min(value, most));
  const cellAt = (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(image.getScreenCTM().inverse());
    return [within(Math.floor(point.y), height - 1), within(Math.floor(point.x), width - 1)];
  };

  image.addEventListener("pointermove", (event) => {
    const [row, column] = cellAt(event);
    const values = [map.rows[row], map.columns[column], valueAt(row, column)];
    readout.textContent = map.titles.map((title, at) => `${title}: ${values[at]}`).join("\n");
    readout.hidden = false;
    readout.style.left = `${within(event.clientX + 14, innerWidth - readout.offsetWidth - 20)}px`;
    readout.style.top = `${within(event.clientY + 14, innerHeight - readout.offsetHeight - 4)}px`;
  });
  image.addEventListener("pointerleave", () => (readout.hidden = true));

  if (Math.min(width, height) <= FEWEST_CELLS) continue;
  let zoom = 1;
  const canZoom = () => Math.min(width, height) / zoom > FEWEST_CELLS;
  image.style.cursor = "zoom-in";
  image.addEventListener("click", (event) => {
    const [row, column] = cellAt(event);
    zoom = canZoom() ? zoom * 4 : 1;
    const [wide, tall] = [width / zoom, height / zoom];
    const corner = [within(column - wide / 2, width - wide), within(row - tall / 2, height - tall)];
    frame.setAttribute("viewBox", [...corner, wide, tall].join(" "));
    image.style.cursor = canZoom() ? "zoom-in" : "zoom-out";
  });
  const hint = document.createElement("figcaption");
  hint.textContent = "Point at a cell for its names and value. Click to zoom.";
  chart.after(hint);
}
