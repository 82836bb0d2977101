// HBM as one AXI4 master sees it: a latency, a rate, and stalls at random. It checks the master's side of the protocol.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

inline void require(bool holds, const char* what) {
    if (holds) return;
    std::fprintf(stderr, "%s\n", what);
    std::exit(1);
}

// Decides whether an interface is held up in a cycle. Most stalls are short, and a few outlast every buffer.
class Stalls {
public:
    explicit Stalls(uint64_t seed) : enabled_(seed != 0), random_(seed) {}

    bool now() {
        if (!enabled_) return false;
        if (left_ == 0) {
            const auto draw = random_() % 1024;
            left_ = draw == 0 ? 200 : draw < 256 ? 1 + draw % 3 : 0;
        }
        return left_ > 0 && left_-- > 0;
    }

private:
    bool enabled_;
    std::minstd_rand random_;
    unsigned left_ = 0;
};

// The wires of one master. The bench copies them to and from the design.
struct Wires {
    bool arvalid = false, arready = false, rvalid = false, rready = false;
    bool awvalid = false, awready = false, wvalid = false, wready = false, wlast = false;
    bool bvalid = false, bready = false;
    uint64_t araddr = 0, awaddr = 0;
    uint8_t arlen = 0, awlen = 0, rresp = 0, bresp = 0;
    uint32_t rdata[16] = {}, wdata[16] = {};
};

// The words that a master can reach: `words` of each row of `image`, from word `first` of the row.
struct Stripe {
    std::vector<uint32_t>* image;
    uint64_t base;
    size_t row_words, first, words;

    uint32_t* find(uint64_t address) const {
        const uint64_t row = (address - base) / (4 * words);
        return row < image->size() / row_words ? image->data() + row * row_words + first : nullptr;
    }
};

class Memory {
public:
    Wires wires;

    Memory(Stripe stripe, uint64_t latency, double cycles_per_beat, uint64_t seed)
        : stripe_(stripe), latency_(latency), cycles_per_beat_(cycles_per_beat) {
        for (uint64_t channel = 0; channel < 5; channel++) stalls_.emplace_back(seed * (7919 * channel + 104729));
    }

    // Takes what crosses at the edge that ends cycle `now`, and sets this side's wires for the next.
    void edge(uint64_t now) {
        check_held();
        if (wires.arvalid && wires.arready) reads_.push_back(burst(wires.araddr, wires.arlen, now));
        if (wires.awvalid && wires.awready) writes_.push_back(burst(wires.awaddr, wires.awlen, now));
        if (wires.wvalid && wires.wready) write(now);
        if (wires.rready) wires.rvalid = false;
        if (wires.bready) wires.bvalid = false;

        // Reads and writes share the rate. The controller's buffers let a burst's worth of idle time be made up.
        free_ = std::max(free_, double(now) - BUFFERED * cycles_per_beat_);
        wires.arready = !stalls_[0].now();
        wires.awready = !stalls_[1].now();
        const bool has_time = free_ <= double(now);
        const bool can_read = !stalls_[2].now() && has_time && !wires.rvalid && is_due(reads_, now + 1);
        const bool can_write = !stalls_[3].now() && has_time && !writes_.empty();
        // The older burst goes first.
        wires.wready = can_write && !(can_read && reads_.front().time < writes_.front().time);
        if (can_read && !(wires.wready && wires.wvalid)) read();
        if (!stalls_[4].now() && !wires.bvalid && is_due(answers_, now + 1)) answer();
    }

    bool idle() const { return reads_.empty() && writes_.empty() && answers_.empty() && !wires.rvalid && !wires.bvalid; }

private:
    static constexpr uint8_t DECODE_ERROR = 3;
    static constexpr double BUFFERED = 16;

    struct Burst {
        // `time` is when it was asked for, and then when its last word was written.
        uint64_t address, time;
        unsigned beats;
        std::vector<uint32_t> words;
    };

    Stripe stripe_;
    uint64_t latency_;
    double cycles_per_beat_, free_ = 0;
    std::vector<Stalls> stalls_;
    std::deque<Burst> reads_, writes_, answers_;
    Wires before_;

    uint64_t bytes() const { return 4 * stripe_.words; }

    Burst burst(uint64_t address, uint8_t length, uint64_t now) const {
        require(address % bytes() == 0, "AXI: a burst is not aligned");
        require(address % 4096 + (length + 1) * bytes() <= 4096, "AXI: a burst crosses a 4 KiB boundary");
        return {address, now, length + 1u, {}};
    }

    void check_held() {
        const Wires &old = before_, &own = wires;
        if (old.arvalid && !old.arready)
            require(own.arvalid && own.araddr == old.araddr && own.arlen == old.arlen, "AXI: AR changes as it waits");
        if (old.awvalid && !old.awready)
            require(own.awvalid && own.awaddr == old.awaddr && own.awlen == old.awlen, "AXI: AW changes as it waits");
        if (old.wvalid && !old.wready)
            require(own.wvalid && !std::memcmp(own.wdata, old.wdata, bytes()), "AXI: W changes as it waits");
        before_ = wires;
    }

    bool is_due(const std::deque<Burst>& bursts, uint64_t when) const {
        return !bursts.empty() && bursts.front().time + latency_ <= when;
    }

    void read() {
        Burst& burst = reads_.front();
        const uint32_t* words = stripe_.find(burst.address);
        if (words) std::memcpy(wires.rdata, words, bytes());
        wires.rvalid = true;
        wires.rresp = words ? 0 : DECODE_ERROR;
        free_ += cycles_per_beat_;
        burst.address += bytes();
        if (--burst.beats == 0) reads_.pop_front();
    }

    void write(uint64_t now) {
        Burst& burst = writes_.front();
        burst.words.insert(burst.words.end(), wires.wdata, wires.wdata + stripe_.words);
        free_ += cycles_per_beat_;
        require(wires.wlast == (--burst.beats == 0), "AXI: WLAST does not mark a burst's last beat");
        if (burst.beats > 0) return;
        burst.time = now;
        answers_.push_back(std::move(burst));
        writes_.pop_front();
    }

    // A write shows only now, so a load that does not wait for its store reads the old words.
    void answer() {
        const Burst& burst = answers_.front();
        wires.bvalid = true;
        wires.bresp = 0;
        for (size_t at = 0; at < burst.words.size(); at += stripe_.words) {
            if (uint32_t* words = stripe_.find(burst.address + 4 * at)) std::memcpy(words, &burst.words[at], bytes());
            else wires.bresp = DECODE_ERROR;
        }
        answers_.pop_front();
    }
};
