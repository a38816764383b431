package cache

import (
	"io"
	"time"
)

// Transfer is the state of one download, upload or long copy.
type Transfer struct {
	Name     string // the same in every report about one transfer
	Done     int64  // bytes so far; falls if the transfer starts again
	Total    int64  // 0 if unknown
	Finished bool   // set in the last report, whether or not all went well
}

// Progress receives reports about transfers, possibly from several goroutines
// at once. A nil Progress is valid.
type Progress func(Transfer)

// reportInterval keeps reports from slowing a fast transfer.
const reportInterval = 50 * time.Millisecond

// Reader returns a reader that reports how much of r has been read. Closing it
// sends the last report and leaves r open. A transfer without a name is silent.
func (p Progress) Reader(name string, total int64, r io.Reader) io.ReadCloser {
	if p == nil || name == "" {
		return io.NopCloser(r)
	}
	return &progressReader{r: r, report: p, state: Transfer{Name: name, Total: max(total, 0)}}
}

type progressReader struct {
	r      io.Reader
	report Progress
	state  Transfer
	last   time.Time
}

func (p *progressReader) Read(buf []byte) (int, error) {
	n, err := p.r.Read(buf)
	p.state.Done += int64(n)
	if time.Since(p.last) >= reportInterval {
		p.last = time.Now()
		p.report(p.state)
	}
	return n, err
}

func (p *progressReader) Close() error {
	if !p.state.Finished {
		p.state.Finished = true
		p.report(p.state)
	}
	return nil
}
