// The page is whole without this script, which adds saving, and reading charts by pointer, touch or keys.
const readout = document.getElementById("readout");
const within = (value, least, most) => Math.max(least, Math.min(value, most));
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function addToCaption(figure, tag, textContent) {
  return figure.querySelector("figcaption").appendChild(Object.assign(document.createElement(tag), { textContent }));
}

function offerToSave(figure, format, type, content) {
  const section = figure.closest("details");
  const number = [...section.querySelectorAll(`.${figure.className}`)].indexOf(figure) + 1;
  const words = section.querySelector("h2").textContent.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["report"];
  const download = `${words.join("-")}${number > 1 ? `-${number}` : ""}.${format.toLowerCase()}`;
  addToCaption(figure, "button", `Save as ${format}`).onclick = () => {
    const href = URL.createObjectURL(new Blob([content()], { type }));
    Object.assign(document.createElement("a"), { href, download }).click();
  };
}

// A spreadsheet would run a cell that starts like a formula. An apostrophe before it keeps it text.
function csvField(text) {
  const harmless = /^[-+]?[\d.,]*%?$/.test(text) ? text : text.replace(/(^|;)(?=\s*[-=+@])/g, "$1'");
  return `"${harmless.replaceAll('"', '""')}"`;
}

for (const figure of document.querySelectorAll(".table")) {
  const line = (row) => [...row.cells].map((cell) => csvField(cell.textContent)).join(",") + "\r\n";
  offerToSave(figure, "CSV", "text/csv", () => "\ufeff" + [...figure.querySelectorAll("tr")].map(line).join(""));
}

// A reader turns a point of the picture into a [row, column], and shows what is there.
function curvesReader(svg) {
  const markersOf = (trace) => [...trace.querySelectorAll(".marker:has(title)")];
  const traces = [...svg.querySelectorAll(".trace:has(.marker title)")];
  traces.sort((one, other) => one.dataset.order - other.dataset.order);
  const centre = (marker) => new DOMPoint().matrixTransform(marker.transform.baseVal[0].matrix);
  const stops = traces.flatMap((trace, row) => {
    const markers = markersOf(trace);
    // The last marker may be the legend's, which stands for the line's first point.
    return [...trace.querySelectorAll(".marker")].map((each) => [centre(each), row, Math.max(markers.indexOf(each), 0)]);
  });
  return {
    at(point) {
      const gap = ([stop]) => Math.hypot(stop.x - point.x, stop.y - point.y);
      const nearest = stops.reduce((best, stop) => (gap(stop) < gap(best) ? stop : best));
      return gap(nearest) < 60 ? nearest.slice(1) : null;
    },
    read(row, column) {
      row = within(row, 0, traces.length - 1);
      const markers = markersOf(traces[row]);
      column = within(column, 0, markers.length - 1);
      traces[row].classList.add("read");
      const { x, y } = centre(markers[column]);
      return { place: [row, column], text: markers[column].textContent, box: [x - 7, y - 7, 14, 14] };
    },
  };
}

function valueReader(map) {
  if (map.values) return (row, column) => map.values[row].split(" ")[column];
  const image = Object.assign(new Image(), { src: map.image });
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  return (row, column) => {
    context.clearRect(0, 0, 1, 1);
    context.drawImage(image, -column, -row);
    const pixel = context.getImageData(0, 0, 1, 1).data;
    // The nearest colour, since some browsers add noise to what a canvas gives back.
    const gaps = map.colours.map((colour) => Math.hypot(...colour.map((part, at) => part - pixel[at])));
    return pixel[3] < 128 ? "n/a" : map.levels[gaps.indexOf(Math.min(...gaps))];
  };
}

// Lists here hold the rows' value and then the columns'.
function mapReader(svg, map, shortNames) {
  const frame = (name) => +svg.querySelector(".frame").getAttribute(name);
  const [start, length] = [[frame("y"), frame("x")], [frame("height"), frame("width")]];
  const counts = map.names.map((names) => names.length);
  const named = counts.map((count, axis) => Math.min(count, Math.floor(length[axis] / map.named)));
  const layers = [".rows", ".columns", ".cells"].map((name) => svg.querySelector(name));
  const overview = layers.map((layer) => layer.cloneNode(true));
  const valueAt = valueReader(map);
  let [first, shown] = [[0, 0], counts];

  function look(from) {
    first = from.map((at, axis) => within(at, 0, counts[axis] - shown[axis]));
    layers.forEach((layer, at) => layer.replaceChildren(...overview[at].cloneNode(true).children));
    layers[2].setAttribute("viewBox", [first[1], first[0], shown[1], shown[0]].join(" "));
    if (shown === counts) return;
    const whole = { href: map.image, height: counts[0], width: counts[1] };
    for (const name in whole) layers[2].firstChild.setAttribute(name, whole[name]);
    for (const axis of [0, 1]) {
      const labels = shortNames[axis].slice(first[axis], first[axis] + shown[axis]).map((name, at) => {
        const label = Object.assign(overview[axis].querySelector("text").cloneNode(), { textContent: name });
        label.transform.baseVal[0].matrix["fe"[axis]] = start[axis] + ((at + 0.5) * length[axis]) / shown[axis];
        return label;
      });
      layers[axis].replaceChildren(...labels);
    }
  }

  const zoom = (place) => {
    shown = shown === counts ? named : counts;
    look(place.map((at, axis) => at - Math.floor(shown[axis] / 2)));
  };
  return {
    zoom: named.some((count, axis) => count < counts[axis]) && zoom,
    zoomed: () => shown !== counts,
    at(point) {
      const shares = [point.y, point.x].map((pixel, axis) => (pixel - start[axis]) / length[axis]);
      if (shares.some((share) => share < 0 || share >= 1)) return null;
      return shares.map((share, axis) => first[axis] + Math.floor(share * shown[axis]));
    },
    read(...wanted) {
      const place = wanted.map((at, axis) => within(at, 0, counts[axis] - 1));
      const from = first.map((at, axis) => within(at, place[axis] - shown[axis] + 1, place[axis]));
      if (String(from) !== String(first)) look(from);
      const [tall, wide] = length.map((pixels, axis) => pixels / shown[axis]);
      const values = [map.names[0][place[0]], map.names[1][place[1]], valueAt(...place)];
      const text = map.titles.map((title, at) => `${title}: ${values[at]}`).join("\n");
      const box = [start[1] + (place[1] - first[1]) * wide, start[0] + (place[0] - first[0]) * tall, wide, tall];
      return { place, text, box };
    },
  };
}

function makeReadable(svg, reader) {
  const cursor = document.createElementNS(svg.namespaceURI, "rect");
  cursor.classList.add("cursor");
  let place = null;

  function show(wanted) {
    svg.querySelector(".read")?.classList.remove("read");
    cursor.remove();
    readout.hidden = !wanted;
    if (!wanted) return (place = null);
    const found = reader.read(...wanted);
    place = found.place;
    ["x", "y", "width", "height"].forEach((name, at) => cursor.setAttribute(name, found.box[at]));
    readout.textContent = found.text;
    const { right, bottom } = svg.appendChild(cursor).getBoundingClientRect();
    const room = document.documentElement.clientWidth - readout.offsetWidth - 4;
    readout.style.left = `${scrollX + within(right + 8, 4, room)}px`;
    readout.style.top = `${scrollY + bottom + 12}px`;
  }

  function zoom() {
    if (reader.zoom && place) reader.zoom(place);
    show(place);
  }

  const under = (event) => reader.at(new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse()));
  svg.tabIndex = 0;
  svg.onpointermove = (event) => event.pointerType === "mouse" && show(under(event));
  svg.onpointerleave = (event) => event.pointerType === "mouse" && show(null);
  svg.onblur = () => show(null);
  svg.onclick = (event) => {
    show(under(event));
    // Once zoomed, a finger must be able to read other cells, so only a tap beside the map zooms out.
    if (reader.zoom && Boolean(place) !== reader.zoomed()) reader.zoom(place ?? [0, 0]);
    show(place);
  };
  svg.onkeydown = (event) => {
    const step = ARROWS[event.key]?.map((by) => by * (event.shiftKey ? 10 : 1));
    if (step) show(place?.map((at, axis) => at + step[axis]) ?? [0, 0]);
    else if (event.key === "Enter") zoom();
    else if (event.key === "Escape") show(null);
    else return;
    event.preventDefault();
    if (place) cursor.scrollIntoView({ block: "nearest" });
  };
}

for (const figure of document.querySelectorAll(".chart")) {
  const { children, dataset } = figure.firstElementChild;
  const file = new XMLSerializer().serializeToString(children[0]); // Before anything is read or zoomed.
  offerToSave(figure, "SVG", "image/svg+xml", () => file);
  const map = dataset.cells && JSON.parse(dataset.cells);
  if (!map && !figure.querySelector(".marker title")) continue;
  const readers = [...children].map((svg, at) => (map ? mapReader(svg, map, map.short[at]) : curvesReader(svg)));
  readers.forEach((reader, at) => makeReadable(children[at], reader));
  const zooming = " Where names are skipped, click or press Enter to zoom; click beside the map to go back.";
  addToCaption(figure, "span", "Point, tap or use the arrow keys to read values." + (readers[1].zoom ? zooming : ""));
}
