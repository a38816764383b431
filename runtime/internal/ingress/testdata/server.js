// The guest's side of the tests. Like every Node server, it drops a request
// whose client has half-closed.
const crypto = require('crypto'), http = require('http'), net = require('net');

const block = Buffer.alloc(1e6, 'gondolin');
const streams = [], gathered = [];
const pages = {
  '/download'(req, res) {
    let left = 100;
    (function more() { left-- ? res.write(block, more) : res.end(); })();
  },
  '/upload'(req, res) {
    const hash = crypto.createHash('md5');
    req.on('data', data => hash.update(data)).on('end', () => res.end(hash.digest('hex')));
  },
  '/echo'(req, res) { res.flushHeaders(); req.pipe(res); },
  '/events'(req, res) {
    res.setHeader('Content-Type', 'text/event-stream');
    res.write('data: first\n\n');
    streams.push(res);
  },
  '/next'(req, res) { streams.splice(0).forEach(s => s.end('data: second\n\n')); res.end(); },
  '/gather'(req, res) { if (gathered.push(res) == 100) gathered.splice(0).forEach(r => r.end('all here')); },
  '/slow'(req, res) { setTimeout(() => res.end('late'), 300); },
  '/private'(req, res) { res.writeHead(302, {Location: '/login?next=1', 'Set-Cookie': 'id=1; Path=/login'}).end(); },
  '/cut'(req, res) { res.write('part', () => req.socket.destroy()); },
  '/peer'(req, res) { res.end(String(req.socket.remotePort)); },
  '/garbage'(req) { req.socket.end('not HTTP\r\n\r\n'); },
};
const describe = (req, res) => res.end(`${req.socket.localPort} ${req.url} ${req.headers['x-user'] || ''}`.trim());
const handle = (req, res) => (pages[req.url] || describe)(req, res);

// Short WebSocket messages come back in capitals.
function upgrade(req, socket) {
  const accept = crypto.createHash('sha1').update(req.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11').digest('base64');
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.on('error', () => {}).on('data', frame => {
    const text = frame.subarray(6).map((byte, i) => byte ^ frame[2 + i % 4]).toString().toUpperCase();
    socket.write(Buffer.concat([Buffer.from([0x81, text.length]), Buffer.from(text)]));
  });
}

// This one answers only after the client's half-close.
function count(socket) {
  let total = 0;
  socket.on('error', () => {}).on('data', data => total += data.length).on('end', () => socket.end(`${total} bytes`));
}

Promise.all([
  [http.createServer({keepAliveTimeout: 600e3}, handle).on('upgrade', upgrade), 8080, '127.0.0.1'],
  [http.createServer(handle), 8081, '::1'],
  [net.createServer({allowHalfOpen: true}, count), 7000, '0.0.0.0'],
  [net.createServer(socket => socket.once('data', () => socket.resetAndDestroy())), 7001, '0.0.0.0'],
].map(([server, port, host]) => new Promise(ready => server.listen(port, host, ready)))).then(() => console.log('ready'));
