// The host and the HBM of the Verilated accelerator. It drives the design through its AXI ports alone.
//
// Usage: bench INSTRUCTIONS ROWS LATENCY CYCLES_PER_ROW SEED MOST_CYCLES
// Standard input has the instructions and then the rows of HBM. Standard output gets four 64-bit numbers (the fault, the
// instructions issued, the cycles and the stalls) and then the rows. A seed other than 0 stalls every interface at random.

#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>

#include <csignal>
#endif

#include <memory>

#include "Vaccelerator.h"
#include "memory.h"

namespace {

constexpr size_t CHANNELS = 2, STRIPE_WORDS = LANES / STRIPES;
constexpr uint32_t CONTROL = 0x00, GLOBAL_ENABLE = 0x04, ENABLE = 0x08, STATUS = 0x0c, CODE = 0x10, LENGTH = 0x18;
constexpr uint32_t FAULT = 0x20, ISSUED = 0x24, CYCLES = 0x28, STALLS = 0x30, SHAPE = 0x38, BASES = 0x40;
constexpr uint32_t AP_START = 1, AP_DONE = 2, AP_IDLE = 4, AP_READY = 8;

// Each buffer lies far from the others, and beyond 32 bits.
constexpr uint64_t base_of(size_t buffer) { return (uint64_t(buffer + 1) << 40) + 4096; }

// Element `index` of a port that holds one for each master. Verilator stores ports with their lowest bits first.
template <typename T, typename Port>
void copy_out(T* own, const Port& port, size_t index, size_t count = 1) {
    std::memcpy(own, reinterpret_cast<const char*>(&port) + index * count * sizeof(T), count * sizeof(T));
}

class Bench {
public:
    Bench(std::vector<uint32_t>& code, std::vector<uint32_t>& image, uint64_t latency, double cycles_per_row,
          uint64_t seed, uint64_t most_cycles)
        : fetch_({&code, base_of(STRIPES), 16, 0, 16}, latency, 1, seed), host_(seed), most_cycles_(most_cycles) {
        // Registers start with any value, so a design that needs more than its reset fails.
        context_.randReset(2);
        context_.randSeed(int(seed % 1000) + 1);
        context_.fatalOnError(false);
        context_.assertOn(false);
        top_ = std::make_unique<Vaccelerator>(&context_);
        for (size_t master = 0; master < CHANNELS * STRIPES; master++) {
            const size_t stripe = master % STRIPES;
            const Stripe words{&image, base_of(stripe), LANES, stripe * STRIPE_WORDS, STRIPE_WORDS};
            data_.emplace_back(words, latency, cycles_per_row, seed * (master + 2));
        }
        top_->s_axi_control_awvalid = top_->s_axi_control_wvalid = top_->s_axi_control_arvalid = 0;
        top_->s_axi_control_bready = top_->s_axi_control_rready = 0;
        top_->ap_rst_n = 0;
        drive();
        for (int cycle = 0; cycle < 4; cycle++) {
            settle();
            rise();
        }
        top_->ap_rst_n = 1;
        context_.assertOn(true);
    }

    void write(uint32_t address, uint32_t word) {
        top_->s_axi_control_awaddr = address;
        top_->s_axi_control_wdata = word;
        top_->s_axi_control_wstrb = 0xf;
        bool addressed = false, written = false, answered = false;
        while (!answered) {
            top_->s_axi_control_awvalid = !addressed && (top_->s_axi_control_awvalid || !host_.now());
            top_->s_axi_control_wvalid = !written && (top_->s_axi_control_wvalid || !host_.now());
            top_->s_axi_control_bready = !host_.now();
            settle();
            answered = top_->s_axi_control_bvalid && top_->s_axi_control_bready;
            require(!answered || (addressed && written), "AXI-Lite: a write is answered too soon");
            addressed |= top_->s_axi_control_awvalid && top_->s_axi_control_awready;
            written |= top_->s_axi_control_wvalid && top_->s_axi_control_wready;
            finish_cycle();
        }
    }

    uint32_t read(uint32_t address) {
        top_->s_axi_control_araddr = address;
        bool addressed = false, answered = false;
        uint32_t word = 0;
        while (!answered) {
            top_->s_axi_control_arvalid = !addressed && (top_->s_axi_control_arvalid || !host_.now());
            top_->s_axi_control_rready = !host_.now();
            settle();
            answered = top_->s_axi_control_rvalid && top_->s_axi_control_rready;
            require(!answered || addressed, "AXI-Lite: a read is answered too soon");
            addressed |= top_->s_axi_control_arvalid && top_->s_axi_control_arready;
            word = top_->s_axi_control_rdata;
            finish_cycle();
        }
        return word;
    }

    void write_long(uint32_t address, uint64_t value) {
        write(address, uint32_t(value));
        write(address + 4, uint32_t(value >> 32));
        require(read_long(address) == value, "control: an argument does not read back");
    }

    uint64_t read_long(uint32_t address) {
        const uint64_t low = read(address);
        return low | uint64_t(read(address + 4)) << 32;
    }

    // As the Xilinx runtime starts a kernel and waits for it.
    void run() {
        require(read(CONTROL) == AP_IDLE, "control: the kernel is not idle");
        write(GLOBAL_ENABLE, 1);
        write(ENABLE, 1);
        write(CONTROL, AP_START);
        while (!interrupted()) {
            settle();
            finish_cycle();
        }
        require(fetch_.idle(), "AXI: the run ends while instructions are being fetched");
        for (const Memory& memory : data_) require(memory.idle(), "AXI: the run ends in the middle of a transfer");
        require(read(CONTROL) == (AP_DONE | AP_IDLE | AP_READY), "control: ap_done is not set");
        require(read(CONTROL) == AP_IDLE, "control: ap_done is not cleared by a read");
        write(STATUS, 1);
        require(!interrupted(), "control: the interrupt is not cleared");
    }

private:
    VerilatedContext context_;
    std::unique_ptr<Vaccelerator> top_;
    Memory fetch_;
    std::vector<Memory> data_;
    Stalls host_;
    uint64_t now_ = 0, most_cycles_;

    bool interrupted() const { return top_->__SYM__interrupt; }

    void settle() {
        top_->ap_clk = 0;
        top_->eval();
    }

    void rise() {
        top_->ap_clk = 1;
        top_->eval();
    }

    void finish_cycle() {
        sample();
        rise();
        require(!context_.gotError(), "an assertion of the design failed");
        require(now_ < most_cycles_, "the run does not end");
        fetch_.edge(now_);
        for (Memory& memory : data_) memory.edge(now_);
        drive();
        now_++;
    }

    void sample() {
        fetch_.wires.arvalid = top_->m_axi_code_arvalid;
        fetch_.wires.araddr = top_->m_axi_code_araddr;
        fetch_.wires.arlen = top_->m_axi_code_arlen;
        fetch_.wires.rready = top_->m_axi_code_rready;
        for (size_t master = 0; master < data_.size(); master++) {
            Wires& wires = data_[master].wires;
            wires.arvalid = top_->m_axi_data_arvalid >> master & 1;
            wires.rready = top_->m_axi_data_rready >> master & 1;
            wires.awvalid = top_->m_axi_data_awvalid >> master & 1;
            wires.wvalid = top_->m_axi_data_wvalid >> master & 1;
            wires.wlast = top_->m_axi_data_wlast >> master & 1;
            wires.bready = top_->m_axi_data_bready >> master & 1;
            copy_out(&wires.araddr, top_->m_axi_data_araddr, master);
            copy_out(&wires.awaddr, top_->m_axi_data_awaddr, master);
            copy_out(&wires.arlen, top_->m_axi_data_arlen, master);
            copy_out(&wires.awlen, top_->m_axi_data_awlen, master);
            copy_out(wires.wdata, top_->m_axi_data_wdata, master, STRIPE_WORDS);
        }
    }

    // One of the wires of every master, side by side.
    template <typename T>
    uint64_t gathered(T Wires::*wire, size_t bits = 1) const {
        uint64_t all = 0;
        for (size_t master = 0; master < data_.size(); master++) all |= uint64_t(data_[master].wires.*wire) << bits * master;
        return all;
    }

    void drive() {
        top_->m_axi_code_arready = fetch_.wires.arready;
        top_->m_axi_code_rvalid = fetch_.wires.rvalid;
        top_->m_axi_code_rresp = fetch_.wires.rresp;
        std::memcpy(top_->m_axi_code_rdata.data(), fetch_.wires.rdata, sizeof fetch_.wires.rdata);
        top_->m_axi_data_arready = gathered(&Wires::arready);
        top_->m_axi_data_rvalid = gathered(&Wires::rvalid);
        top_->m_axi_data_awready = gathered(&Wires::awready);
        top_->m_axi_data_wready = gathered(&Wires::wready);
        top_->m_axi_data_bvalid = gathered(&Wires::bvalid);
        top_->m_axi_data_rresp = gathered(&Wires::rresp, 2);
        top_->m_axi_data_bresp = gathered(&Wires::bresp, 2);
        for (size_t master = 0; master < data_.size(); master++)
            std::copy_n(data_[master].wires.rdata, STRIPE_WORDS, top_->m_axi_data_rdata.data() + master * STRIPE_WORDS);
    }
};

std::vector<uint32_t> read_words(size_t count) {
    std::vector<uint32_t> words(count);
    require(std::fread(words.data(), 4, count, stdin) == count, "the input is too short");
    return words;
}

}  // namespace

int main(int count, char** arguments) {
    require(count == 7, "usage: bench INSTRUCTIONS ROWS LATENCY CYCLES_PER_ROW SEED MOST_CYCLES");
#ifdef __linux__
    // A run can take hours, and is of no use once its caller has gone.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    // Verilator prints a failed assertion on standard output.
    FILE* results = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    const auto number = [&](int at) { return std::strtoull(arguments[at], nullptr, 10); };
    std::vector<uint32_t> code = read_words(16 * number(1));
    std::vector<uint32_t> image = read_words(LANES * number(2));

    Bench bench(code, image, number(3), std::strtod(arguments[4], nullptr), number(5), number(6));
    require(bench.read(SHAPE) % 65536 == LANES, "control: the design has other lanes than the bench");
    bench.write_long(CODE, base_of(STRIPES));
    for (size_t stripe = 0; stripe < STRIPES; stripe++) bench.write_long(BASES + 8 * stripe, base_of(stripe));
    // A run of no instructions comes first, so that the real one shows that the kernel starts again after a fault.
    bench.write(LENGTH, 0);
    bench.run();
    bench.write(LENGTH, number(1));
    bench.run();

    const uint64_t counts[] = {bench.read(FAULT), bench.read(ISSUED), bench.read_long(CYCLES), bench.read_long(STALLS)};
    std::fwrite(counts, sizeof counts, 1, results);
    std::fwrite(image.data(), 4, image.size(), results);
    return std::fclose(results) != 0;
}
